"""The parts of an HTTP request that a task stores, so that a worker can solve its dependencies again."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from starlette.types import Scope

from ..._call.call import Call
from ..._call.identity import STORED_CLAIMS
from ..._catalog.tool import Tool
from ..._fastapi import APIKeyBase, SecurityBase, declared_names
from ..._protocol.codec import JsonObject, dump
from ..auth.bearer import Bearer, verified_claims

_ALWAYS_KEPT = ("host", "accept_language")


def location_of(call: Call) -> JsonObject:
    """The endpoint, path and addresses of the request."""
    scope = call.scope
    return {
        "include": call.endpoint.inclusion.path,
        "path_params": {name: str(value) for name, value in scope["path_params"].items()},
        **{key: scope.get(key) for key in ("path", "root_path", "scheme", "client", "server")},
    }


def credentials_of(call: Call, tool: Tool) -> bytes:
    """The headers, cookies and query values that the dependencies declare. A bearer token is replaced by its claims."""
    graphs = [call.endpoint.graph, *(call.plan(handler).graph for handler in (tool, *tool.providers))]
    request, names = call.request, {name for graph in graphs for name in declared_names(graph)}
    for dependency in (dependency for graph in graphs for dependency in graph.calls):
        if isinstance(dependency, APIKeyBase):
            names.add(dependency.model.name)
        elif isinstance(dependency, SecurityBase) and not isinstance(dependency, Bearer):
            names.add("authorization")
    header_names = {*map(_normalize, names), *_ALWAYS_KEPT}
    made_for_each_run = call.round.credential_headers if call.round else ()
    sent = [(name, value) for name, value in request.headers.items() if name.encode() not in made_for_each_run]
    headers = [(name, value) for name, value in sent if _normalize(name) in header_names]
    cookies = [
        pair.strip()
        for name, line in sent
        if name == "cookie"
        for pair in line.split(";")
        if pair.partition("=")[0].strip() in names
    ]
    return dump(
        {
            "headers": headers + ([("cookie", "; ".join(cookies))] if cookies and "cookie" not in header_names else []),
            "query": [(name, value) for name, value in request.query_params.multi_items() if name in names],
            "claims": verified_claims(request.scope),
        }
    )


def _normalize(header: str) -> str:
    return header.lower().replace("-", "_")


def scope_from(location: Mapping[str, Any], credentials: bytes) -> Scope:
    kept = json.loads(credentials)
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "method": "POST",
        "scheme": location["scheme"] or "http",
        "path": location["path"],
        "root_path": location["root_path"] or "",
        "path_params": dict(location["path_params"]),
        "client": location["client"] and tuple(location["client"]),
        "server": location["server"] and tuple(location["server"]),
        "query_string": urlencode([tuple(pair) for pair in kept["query"]]).encode(),
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in kept["headers"]],
        STORED_CLAIMS: kept["claims"],
    }
