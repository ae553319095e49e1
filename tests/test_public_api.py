"""The public API. public_api.py says when a line of public_api.txt may change."""

import difflib
import subprocess
import sys
from importlib.util import find_spec

from tests.public_api import MODULES, PACKAGE, SNAPSHOT, describe

ROOT = SNAPSHOT.parent.parent


def test_the_public_api_is_the_one_that_is_pinned():
    pinned, present = SNAPSHOT.read_text(encoding="utf-8").splitlines(), describe().splitlines()
    changes = "\n".join(difflib.unified_diff(pinned, present, "pinned", "present", lineterm=""))
    assert not changes, (
        f"{changes}\n\nIf this breaks a program that follows the last release's manual, add the upgrade step to "
        "CHANGELOG.md. Then pin it: python -m tests.public_api"
    )


def test_every_other_module_is_private():
    found = [
        path.stem for path in (ROOT / PACKAGE).iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()
    ]
    found += [f"client.{path.stem}" for path in (ROOT / PACKAGE / "client").glob("[!_]*.py")]
    assert sorted(f"{PACKAGE}.{name}" for name in found if not name.startswith("_")) == MODULES[1:]


def test_a_plain_router_imports_no_large_feature():
    code = "import sys, fastapi_mcp_server as m; m.McpRouter(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    large = [f"{PACKAGE}._sources.{name}" for name in ("gateway", "openapi", "routes")]
    large += [f"{PACKAGE}._features.{name}" for name in ("login", "search.index", "skills.feature", "tasks.feature")]
    assert [name for name in large if name in loaded or not find_spec(name)] == []


def test_importing_the_server_imports_no_extra():
    code = f"import sys, {', '.join(name for name in MODULES if not name.endswith('.client'))}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    extras = {
        "authlib",
        "dbos",
        "httpx2",
        "jose",
        "jsonschema_rs",
        "mcp",
        "psycopg",
        "redis",
        "sqlalchemy",
        "typer",
        "yaml",
    }
    assert "fastapi_mcp_server" in loaded
    assert extras.isdisjoint(loaded)
