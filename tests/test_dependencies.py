"""pyproject.toml against what the package imports."""

import ast
import sys
import tomllib
from itertools import chain

import pytest
from packaging.requirements import Requirement

from tests.support.servers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
DISTRIBUTIONS = {
    "dotenv": "python-dotenv",
    "jose": "python-jose",
    "opentelemetry": "opentelemetry-api",
    "yaml": "pyyaml",
}
FOR_THE_APPLICATION = {"opentelemetry-sdk"}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, level=0):
                yield module
            case ast.Call(ast.Name("import_extra" | "_import_extra"), [ast.Constant(module), *_]):
                yield module


@pytest.mark.slow
def test_what_is_imported_is_declared_and_nothing_else():
    modules = chain.from_iterable(map(imported_modules, (ROOT / "fastapi_mcp_server").rglob("*.py")))
    roots = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"fastapi_mcp_server"}
    imported = {DISTRIBUTIONS.get(root, root.replace("_", "-")) for root in roots}
    declared = chain(PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    assert {Requirement(text).name for text in declared} - FOR_THE_APPLICATION == imported
