"""`inspect` and `check`, with the warnings about valid tools that hosts or model providers reject or mishandle."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text
from starlette.types import ASGIApp

from .._catalog.declaration import SCOPES_KEY
from .._features.search.cost import Cost, measure
from .._protocol.codec import JsonObject, dump
from .._schema.json_schema import size_of
from .._schema.shortening import MAX_DESCRIBED_BYTES, with_constraints_in_words
from .entries import label, summary
from .hosts import name_in_hosts
from .snapshot import FORMAT, SECTIONS, find_breaks, take_snapshot
from .target import AppDir, EndpointPath, Lifespan, Target, choose_endpoint, read_app
from .terminal import printable

_HINTS = {"readOnlyHint": "read-only", "destructiveHint": "destructive", "idempotentHint": "idempotent"}

# The strictest bounds among the large providers.
_MAX_NAME = 64
_MAX_DESCRIPTION = 1024
_MAX_INSTRUCTIONS = 4096
_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_UNIONS = ("anyOf", "oneOf", "allOf")


def inspect(
    target: Target,
    path: EndpointPath = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON that changes only when the catalog does.")
    ] = False,
    lifespan: Lifespan = False,
    app_dir: AppDir = Path(),
) -> None:
    """Show every tool, resource and prompt, whoever may use it."""
    snapshot = read_app(target, app_dir, lambda app: take_snapshot(choose_endpoint(app, path)), lifespan=lifespan)
    if as_json:
        typer.echo(json.dumps(snapshot, indent=2, sort_keys=True))
        return
    console, info = Console(), snapshot["serverInfo"]
    console.print(Text(printable(f"{info['name']} {info['version']} at {snapshot['path']}"), style="bold"))
    table = Table()
    for heading in ("Kind", "Name", "Description", "Notes"):
        table.add_column(heading, overflow="fold", style="cyan" if heading == "Name" else None)
    for section, (kind, _) in SECTIONS.items():
        for item in snapshot[section]:
            cells = kind, label(item), summary(item), ", ".join(_notes(item))
            table.add_row(*(Text(printable(cell)) for cell in cells))
        table.add_section()
    console.print(table if table.row_count else "It has no tools, resources or prompts.")


def _notes(item: JsonObject) -> Iterator[str]:
    declared = item.get("declared", {})
    yield from (source[key] for source, key in ((declared, "route"), (item, "mimeType")) if key in source)
    yield from (word for hint, word in _HINTS.items() if item.get("annotations", {}).get(hint))
    yield from (word for word in ("task", "conditional", "unlisted") if word in declared)
    yield from (f"scope {scope}" for scope in item.get("_meta", {}).get(SCOPES_KEY, ()))


def check(
    target: Target,
    against: Annotated[
        Path | None,
        typer.Option(help="An earlier `inspect --json`. Fail on what breaks its callers.", exists=True, dir_okay=False),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    path: EndpointPath = None,
    lifespan: Lifespan = False,
    app_dir: AppDir = Path(),
) -> None:
    """Warn of what hosts reject, and find changes that break callers."""
    baseline = against.read_bytes() if against else None  # The app's module may change the directory.

    def read(app: ASGIApp) -> tuple[JsonObject, Cost]:
        served = choose_endpoint(app, path)
        return take_snapshot(served), measure(served.endpoint())

    snapshot, cost = read_app(target, app_dir, read, lifespan=lifespan)
    breaks = [] if baseline is None else _breaks(baseline, snapshot)
    warnings = [*(f"server: {problem}" for problem in cost.problems), *_find_warnings(snapshot)]
    typer.echo(cost.summary, err=True)  # Not a finding, so not among the lines that scripts read.
    for level, color, findings in (("warning", "yellow", warnings), ("breaking", "red", breaks)):
        for finding in findings:
            typer.echo(f"{typer.style(level, fg=color)}: {printable(finding)}")
    counts = [_count(len(warnings), "warning"), *([_count(len(breaks), "breaking change")] if against else [])]
    typer.echo(f"{', '.join(counts)}.")
    if breaks or (strict and warnings):
        raise typer.Exit(1)


def _breaks(baseline: bytes, snapshot: JsonObject) -> list[str]:
    problem = "The file is not what `inspect --json` prints."
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        old = json.loads(baseline)
        if old["format"] == FORMAT:
            return list(find_breaks(old, snapshot))
        if old["format"] > FORMAT:
            problem = f"The file has format {old['format']}, and this release reads {FORMAT}. Upgrade the package."
    raise typer.BadParameter(problem, param_hint="--against")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _find_warnings(snapshot: JsonObject) -> Iterator[str]:
    if (length := len(snapshot.get("instructions", ""))) > _MAX_INSTRUCTIONS:
        yield f"server: the instructions have {length} characters, and Claude Code cuts them at {_MAX_INSTRUCTIONS}"
    for tool in snapshot["tools"]:
        for problem in dict.fromkeys(_tool_problems(tool, name_in_hosts(snapshot["serverInfo"]["name"]))):
            yield f"tool {tool['name']}: {problem}"


def _tool_problems(tool: JsonObject, server: str) -> Iterator[str]:
    name, description, schema = tool["name"], tool.get("description", ""), tool["inputSchema"]
    if len(name) > _MAX_NAME:
        yield f"the name has {len(name)} characters, and providers refuse more than {_MAX_NAME}"
    elif len(prefixed := f"mcp_{server}_{name}") >= _MAX_NAME:
        yield f"Gemini CLI cuts {prefixed} to {_MAX_NAME - 1} characters; shorten the tool's name or the server's"
    if "." in name:
        yield "the name has a dot, which providers refuse; use _ or -"
    if not description.strip():
        yield "there is no description, so a model cannot tell when to use it; add a docstring"
    if len(description) > _MAX_DESCRIPTION:
        yield f"the description has {len(description)} characters, and some hosts take only {_MAX_DESCRIPTION}"
    if size_of(json.loads(with_constraints_in_words(dump(tool)))["inputSchema"]) > MAX_DESCRIBED_BYTES:
        yield f"the input schema has over {MAX_DESCRIBED_BYTES} bytes, so Codex drops the arguments' descriptions"
    if schema.get("type") != "object" or "properties" not in schema:
        yield "the input schema must be an object with `properties`"
    for keyword in (*_UNIONS, "not", "enum", "$ref"):
        if keyword in schema:
            yield f"the input schema has `{keyword}` at its root, which providers refuse"
    for argument in schema.get("properties", {}):
        if not _PROPERTY.fullmatch(argument):
            yield f"argument {argument!r}: providers take only 1 to 64 of A-Z, a-z, 0-9, '_', '.' and '-'"
    for path, node in _nodes(schema, ""):
        where = f"argument {path}" if path else "the input schema"
        kinds = node.get("type", [])
        if "array" in ([kinds] if isinstance(kinds, str) else kinds) and "items" not in node:
            yield f"{where}: an array needs `items`"
        if path and "$ref" in node:
            yield f"{where}: some hosts do not follow `$ref`, which a recursive model needs"
        elif path and not node.keys() & {"type", "enum", "const", *_UNIONS}:
            yield f"{where}: there is no type, and some hosts refuse that or send text"
        for missing in node.get("required", ()) if "properties" in node else ():
            if missing not in node["properties"]:
                yield f"{where}: {missing!r} is required, but is not a property"


def _nodes(node: Any, path: str) -> Iterator[tuple[str, JsonObject]]:
    if not isinstance(node, dict):
        return
    yield path, node
    for name, child in node.get("properties", {}).items():
        yield from _nodes(child, f"{path}.{name}" if path else name)
    for child in (node.get("items"), *node.get("prefixItems", ())):
        yield from _nodes(child, f"{path}[]")
    for keyword in _UNIONS:
        for child in node.get(keyword, ()):
            yield from _nodes(child, path)
