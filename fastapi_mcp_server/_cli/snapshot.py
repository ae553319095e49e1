"""The output of `inspect --json`: every tool, resource and prompt of an endpoint, whoever may see it."""

import json

from .._call.server import MountedEndpoint, Server
from .._catalog.declarations import SCOPES_KEY, Declaration, Resource, Tool
from .._protocol.codec import JsonObject, dump
from .._protocol.content import compact
from .._protocol.versions import ALL_VERSIONS, newest_first
from .._sources.routes.tool import ExposedTool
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


def take_snapshot(served: Served) -> JsonObject:
    """Raises `TypeError` or `ValueError` for a declaration that would stop the app's start."""
    served.server.check(served.app, served.route)
    server, endpoint = served.server, served.endpoint()
    sections: dict[str, list[JsonObject]] = {section: [] for section in SECTIONS}
    for item in server.catalog.declarations():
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
        route=f"{item.operation.method} {item.operation.path}" if isinstance(item, ExposedTool) else None,
        task=task or None,
        requires=sorted(item.requires) or None,
        unlisted=not item.listed or None,
        conditional=bool(item.predicates) or None,
        protocolVersions=newest_first(versions) if versions != server.settings.versions else None,
    )
    plan = item.plan(endpoint.graph_context)
    if item.kind == "method":  # An extension's method, which MCP does not list.
        scopes = {SCOPES_KEY: sorted(plan.graph.scopes)} if plan.graph.scopes else None
        listed = compact(name=item.name, description=item.description, inputSchema=plan.arguments.schema, _meta=scopes)
    else:
        listed = json.loads(item.entry(plan, newest_first(ALL_VERSIONS)[0]))
    return {**listed, "declared": declared} if declared else listed
