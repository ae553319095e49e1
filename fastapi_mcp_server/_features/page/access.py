"""What the page must know before it has credentials: the ways to sign in to the endpoint."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import urljoin, urlsplit

from fastapi.encoders import jsonable_encoder
from starlette.types import Scope

from ..._call.server import MountedEndpoint, Server
from ..._fastapi import APIKeyBase, DependencyGraph, HandlersRoute, SecurityBase, matched_inclusion
from ..._protocol.codec import JsonObject, dump


def describe_access(server: Server, entry: HandlersRoute, scope: Scope) -> JsonObject:
    """`scope` is that of a request to the endpoint. Security schemes have the form that OpenAPI gives them."""
    app, inclusion = scope["app"], matched_inclusion(scope, entry)
    endpoint = MountedEndpoint(server, app, inclusion, inclusion.path_names)
    schemes = _schemes_in(endpoint.graph)
    # Where the endpoint checks `Authorization`, a token for a handler's own scheme would not get past it.
    wanted = APIKeyBase if any(not isinstance(scheme, APIKeyBase) for scheme in schemes) else SecurityBase
    schemes += [
        scheme for graph in entry.handler_graphs() for scheme in _schemes_in(graph) if isinstance(scheme, wanted)
    ]
    described = (_describe_scheme(scheme, scope.get("root_path", "")) for scheme in dict.fromkeys(schemes))
    return {
        # An app that hides its OpenAPI document, which has its title, also hides the server's name.
        "name": endpoint.info["name"] if getattr(app, "openapi_url", None) else None,
        "schemes": list({dump(scheme): scheme for scheme in described}.values()),
        "protectedResource": jsonable_encoder(server.settings.protected_resource),
    }


def password_origins(access: JsonObject) -> set[str]:
    """The other origins to which the page sends a user name and password."""
    flows = (scheme.get("flows", {}).get("password") for scheme in access["schemes"])
    urls = (urlsplit(flow["tokenUrl"]) for flow in flows if flow)
    return {f"{url.scheme}://{url.netloc}" for url in urls if url.scheme}


def _schemes_in(graph: DependencyGraph) -> list[SecurityBase]:
    calls: Iterable[object] = graph.calls
    schemes = [call for call in calls if isinstance(call, SecurityBase) and hasattr(call, "model")]
    return sorted(schemes, key=lambda scheme: repr(scheme.model))


def _describe_scheme(scheme: SecurityBase, root_path: str) -> Any:
    described = jsonable_encoder(scheme.model, by_alias=True, exclude_none=True)
    for fields in (described, *described.get("flows", {}).values()):
        # As in Swagger UI, a relative URL such as `tokenUrl="token"` starts from the app's root.
        fields.update({key: urljoin(f"{root_path}/", url) for key, url in fields.items() if key.endswith("Url")})
    return described
