"""The snapshot of a catalog that `inspect --json` prints, and the breaking changes between two snapshots."""

import json
import re
from collections.abc import Iterator, Sequence

from .._call.runtime import MountedEndpoint
from .._call.server import Server
from .._catalog.declaration import SCOPES_KEY, Declaration
from .._catalog.resources import Resource
from .._catalog.tool import Tool
from .._catalog.ui import AUDIENCES
from .._protocol.codec import JsonObject, dump
from .._protocol.content import compact
from .._protocol.versions import ALL_VERSIONS, newest_first
from .entries import input_schema, part
from .schema_changes import Comparison
from .target import Served

FORMAT = 1
"""Users commit snapshots. Keys may be added. Any other change needs a new number and a reader for the old."""
SECTIONS = {
    "tools": ("tool", "name"),
    "resources": ("resource", "uri"),
    "resourceTemplates": ("template", "uriTemplate"),
    "prompts": ("prompt", "name"),
    "methods": ("method", "name"),
}
"""For each section of a snapshot: the noun for its items, and the field that identifies an item."""

# The value of each hint that callers may rely on.
_SAFE_HINTS = {"readOnlyHint": True, "idempotentHint": True, "destructiveHint": False}


def take_snapshot(served: Served) -> JsonObject:
    """Every item, whoever may see it. Raises `TypeError` or `ValueError` for one that would stop the app's start."""
    served.server.check(served.app, served.route)
    server, endpoint = served.server, served.endpoint()
    sections: dict[str, list[JsonObject]] = {section: [] for section in SECTIONS}
    for item in server.catalog.declarations():
        if isinstance(item, Tool) and item.internal:
            continue
        is_template = isinstance(item, Resource) and item.template.variables
        sections["resourceTemplates" if is_template else f"{item.kind}s"].append(_entry(item, server, endpoint))
    for section, (_, key) in SECTIONS.items():
        sections[section].sort(key=lambda entry: entry[key])
    snapshot = compact(
        format=FORMAT,
        path=served.path,
        serverInfo=endpoint.info,
        instructions=server.settings.instructions,
        protocolVersions=newest_first(server.settings.versions),
        authenticated=server.settings.has_auth,
        subscriptions=server.settings.subscriptions,
        extensions=server.capabilities().get("extensions", {}),
        **sections,
    )
    plain: JsonObject = json.loads(dump(snapshot))
    return plain


def _entry(item: Declaration, server: Server, endpoint: MountedEndpoint) -> JsonObject:
    task = item.task if isinstance(item, Tool) else False
    versions = item.versions & server.settings.versions
    declared = compact(
        route=item.runner.route if item.runner.runs_as_subrequest else None,
        task=task or None,
        requires=sorted(item.requires) or None,
        unlisted=not item.listed or None,
        conditional=bool(item.predicates) or None,
        protocolVersions=newest_first(versions) if versions != server.settings.versions else None,
    )
    plan = item.plan(endpoint.graph_context)
    if item.kind == "method":  # An extension's method, which MCP does not list.
        scopes = {SCOPES_KEY: sorted(plan.graph.scopes)} if plan.graph.scopes else None
        listed = compact(name=item.name, description=item.text, inputSchema=plan.arguments.schema, _meta=scopes)
    else:
        listed = json.loads(item.entry(plan, newest_first(ALL_VERSIONS)[0]))
    return {**listed, "declared": declared} if declared else listed


def find_breaks(old: JsonObject, new: JsonObject) -> Iterator[str]:
    if old["path"] != new["path"]:
        yield f"server: the path was {old['path']}, and is now {new['path']}"
    if new["authenticated"] and not old["authenticated"]:
        yield "server: it now needs credentials"
    if old["subscriptions"] and not new["subscriptions"]:
        yield "server: subscriptions were removed"
    for field, what in (("protocolVersions", "revision"), ("extensions", "the extension")):
        yield from (f"server: {what} {gone} was removed" for gone in old[field] if gone not in new[field])
    for section, (kind, key) in SECTIONS.items():
        for before in old[section]:
            after = _find_matching(section, before, new)
            problems = ["it was removed"] if after is None else _item_breaks(before, after, old, new)
            yield from (f"{kind} {before[key]}: {problem}" for problem in dict.fromkeys(problems))


def _find_matching(section: str, before: JsonObject, new: JsonObject) -> JsonObject | None:
    key = SECTIONS[section][1]
    if section != "resourceTemplates":
        return next((item for item in new[section] if item[key] == before[key]), None)
    path, query = _template_shape(before[key])
    forms = ((item, *_template_shape(item[key])) for item in new[section])
    return next((item for item, its_path, its_query in forms if its_path == path and its_query >= query), None)


def _template_shape(template: str) -> tuple[str, set[str]]:
    """The path without its variables' names, and the query variables. Only query names appear in a URI."""
    query = {name for names in re.findall(r"{[?&]([^}]*)}", template) for name in names.split(",")}
    return re.sub(r"{(\+?)[^}]*}", r"{\1}", re.sub(r"{[?&][^}]*}", "", template)), query


def _item_breaks(before: JsonObject, after: JsonObject, old: JsonObject, new: JsonObject) -> Iterator[str]:
    was, now = before.get("declared", {}), after.get("declared", {})
    for scope in after.get("_meta", {}).get(SCOPES_KEY, ()):
        if scope not in before.get("_meta", {}).get(SCOPES_KEY, ()):
            yield f"it now needs the scope {scope}"
    for capability in now.get("requires", ()):
        if capability not in was.get("requires", ()):
            yield f"it now needs the client capability {capability}"
    for version in was.get("protocolVersions", old["protocolVersions"]):
        if version in new["protocolVersions"] and version not in now.get("protocolVersions", [version]):
            yield f"it is no longer served in revision {version}"
    if now.get("task") == "required" != was.get("task"):
        yield "it now runs only as a task"
    if now.get("conditional") and not was.get("conditional"):
        yield "it is now hidden from some callers"
    for audience in _audiences(before):
        if audience not in _audiences(after):
            yield f"its visibility no longer has {audience}"
    if "mimeType" in before and before["mimeType"] != after.get("mimeType"):
        yield f"the media type was {before['mimeType']}, and is now {after.get('mimeType', 'not declared')}"
    for hint, safe in _SAFE_HINTS.items():
        hints = after.get("annotations", {})
        if before.get("annotations", {}).get(hint) is safe is not hints.get(hint) and not hints.get("readOnlyHint"):
            yield f"{hint} is no longer {json.dumps(safe)}"
    yield from Comparison(input_schema(before), input_schema(after), is_input=True).problems()
    if "outputSchema" in before and "outputSchema" not in after:
        yield "the result no longer has a schema"
    elif "outputSchema" in before:
        yield from Comparison(after["outputSchema"], before["outputSchema"], is_input=False).problems()


def _audiences(item: JsonObject) -> Sequence[str]:
    """Who may call the tool in a host with MCP Apps: the model, a view, or both."""
    return part(item.get("_meta", {}).get("ui"), "visibility", list) or AUDIENCES
