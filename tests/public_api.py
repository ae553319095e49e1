"""Describes the public API as text. `python -m tests.public_api` writes it to public_api.txt.

The file is a record, so that no change goes unseen. Any line can change or go. If that breaks a program that follows
the last release's manual, users must gain by it, and CHANGELOG.md must have the upgrade step.

Types are left out, except for choices, because Python versions print them differently. tests/typing checks them.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import textwrap
import types
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Union, Unpack, get_args, get_origin, get_type_hints

import typer.main
from fastapi import APIRouter
from pydantic import BaseModel

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server._cli.commands import app as command_line
from fastapi_mcp_server.auth import ProtectedResource

SNAPSHOT = Path(__file__).with_suffix(".txt")
PACKAGE = "fastapi_mcp_server"
MODULES = [PACKAGE, *(f"{PACKAGE}.{name}" for name in ("auth", "backends", "client", "tasks", "testing"))]

_SYNTAX = ("__aenter__", "__enter__", "__call__")
_WIDTH = 100
_INDENT = "    "
_options = set()  # The TypedDicts that signatures have named. Each is listed once, at the end.


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == PACKAGE


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if isinstance(annotation, enum.EnumType) and annotation.__name__ not in exported():
        return [member.value for member in annotation]
    if get_origin(annotation) in (Union, types.UnionType, Sequence):
        found = [choice for member in get_args(annotation) for choice in _choices(member)]
        return [False, True, *found] if found and bool in get_args(annotation) else found
    return []


def _named(name, annotation, default=inspect.Parameter.empty):
    text = f"{name}: {' | '.join(sorted(map(repr, choices)))}" if (choices := _choices(annotation)) else name
    if default is inspect.Parameter.empty:
        return text
    return f"{text}{' = ' if choices else '='}{default.value if isinstance(default, enum.Enum) else default!r}"


def _parameters(function):
    kinds = {kind: [] for kind in type(inspect.Parameter.KEYWORD_ONLY)}
    for parameter in inspect.signature(function).parameters.values():
        if get_origin(parameter.annotation) is Unpack:
            (options,) = get_args(parameter.annotation)
            _options.add(options)
            kinds[parameter.kind].append(options.__name__)
        elif parameter.name != "self" and not parameter.name.startswith("_"):
            kinds[parameter.kind].append(_named(parameter.name, parameter.annotation, parameter.default))
    only, either, star, keywords, stars = kinds.values()
    marker = [f"*{star[0]}"] if star else ["*"] if keywords else []
    return [*only, *(["/"] if only else []), *either, *marker, *sorted(keywords), *(f"**{name}" for name in stars)]


def _function(name, function):
    head = f"{'async ' if inspect.iscoroutinefunction(function) else ''}def {name}("
    parameters = _parameters(function)
    line = f"{head}{', '.join(parameters)})"
    return [line] if len(line) <= _WIDTH else [head, *(f"{_INDENT}{item}," for item in parameters), ")"]


@cache
def _own_members(cls):
    """What one class of a hierarchy declares, with the attributes that its constructor sets."""
    names = {*vars(cls), *inspect.get_annotations(cls)}
    if inspect.isfunction(vars(cls).get("__init__")) and not dataclasses.is_dataclass(cls):
        names |= {
            node.attr
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls.__init__))))
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
        }
    return names


def _members(cls):
    """Without what it inherits from other packages. So if FastAPI takes one of our names, that line goes missing."""
    ours = {name for base in cls.__mro__ if _is_ours(base) for name in _own_members(base)}
    theirs = {name for base in cls.__mro__ if not _is_ours(base) for name in _own_members(base)}
    theirs |= {"matches", "handle"} if issubclass(cls, APIRouter) else set()  # FastAPI's own from 0.137 on.
    return sorted(name for name in ours - theirs if not name.startswith("_") or name in _SYNTAX)


def _member(cls, name):
    value = inspect.getattr_static(cls, name, None)
    if name in _SYNTAX:
        return [name]
    if isinstance(value, property):
        return [f"property {name}{' (settable)' if value.fset else ''}"]
    if isinstance(value, types.FunctionType | classmethod | staticmethod):
        return _function(name, getattr(cls, name))
    if issubclass(cls, BaseModel):
        field = cls.model_fields[name]
        return [_named(name, field.annotation, inspect.Parameter.empty if field.is_required() else field.default)]
    return [name]


def _users_can_make(cls):
    parameters = inspect.signature(cls.__init__).parameters.values() if _is_ours(cls.__init__) else ()
    return parameters and not any(each.name.startswith("_") and each.default is each.empty for each in parameters)


def _class(name, cls):
    foreign = [base for own in cls.__mro__ if _is_ours(own) for base in own.__bases__ if not _is_ours(base)]
    bases = [base.__name__ for base in cls.__mro__[1:] if base.__name__ in exported() or base in foreign]
    bases = [base for base in bases if base not in ("object", "ABC")]
    lines = [f"class {name}({', '.join(bases)})" if bases else f"class {name}"]
    if issubclass(cls, enum.Enum):
        body = [f"{member.name} = {member.value!r}" for member in cls]
        body += [line for key in _members(cls) if key not in cls.__members__ for line in _member(cls, key)]
    else:
        body = _function("__init__", cls.__init__) if _users_can_make(cls) else []
        body += [line for key in _members(cls) for line in _member(cls, key)]
    if dataclasses.is_dataclass(cls):
        lines.insert(0, "@dataclass(frozen)" if cls.__dataclass_params__.frozen else "@dataclass")
    return lines + [_INDENT + line for line in body]


def _export(name, value):
    if get_origin(value) is Annotated:
        kind, marker = get_args(value)
        return [f"{name} = Annotated[{kind.__name__}, Depends({marker.dependency.__name__})]"]
    return _class(name, value) if inspect.isclass(value) else _function(name, value)


@cache
def exported():
    modules = map(importlib.import_module, MODULES)
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def _flag(command, parameter):
    words = [" ".join(parameter.opts + parameter.secondary_opts)]
    if parameter.param_type_name == "argument":
        words = [f"<{parameter.name}>"]
    if choices := _choices(get_type_hints(command.callback)[parameter.name]):
        words.append("|".join(sorted(choices)))
    words += ["(required)"] if parameter.required else []
    words += ["(repeatable)"] if parameter.multiple or parameter.nargs == -1 else []
    words += [f"${parameter.envvar}"] if parameter.envvar else []
    default = parameter.default.value if isinstance(parameter.default, enum.Enum) else parameter.default
    if isinstance(default, str | int | float | Path) and default is not False:
        words.append(f"= {default}")
    return _INDENT + " ".join(words)


def _commands():
    group = typer.main.get_command(command_line)
    for name, command in [("", group), *sorted(group.commands.items())]:
        yield [f"fastapi-mcp-server {name}".strip(), *(_flag(command, flag) for flag in command.params)]


def _routes():
    resource = ProtectedResource("https://example.com/mcp", ["https://login.example.com"])
    router = McpRouter(auth=lambda: "somebody", protected_resource=resource)
    for title, routes in [("McpRouter", router.routes), ("McpRouter.metadata_router", router.metadata_router.routes)]:
        yield [title, *sorted(f"{_INDENT}{route.path} {method}" for route in routes for method in route.methods)]


def describe():
    sections = {}
    for path in MODULES:
        names = sorted(importlib.import_module(path).__all__)
        sections[path] = [_export(name, exported()[name]) for name in names]
    sections["Keyword arguments that several methods share"] = [
        [options.__name__, *sorted(_INDENT + _named(*option) for option in options.__annotations__.items())]
        for options in sorted(_options, key=lambda options: options.__name__)
    ]
    sections["The command line"] = _commands()
    sections["Routes, with the default path and a protected resource"] = _routes()
    blocks = [block for title, items in sections.items() for block in ([f"# {title}"], *items)]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


if __name__ == "__main__":
    SNAPSHOT.write_text(describe(), encoding="utf-8")
