"""`auth=` on a router: the dependency that identifies the caller, and the OAuth metadata route."""

from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

from fastapi import Depends, HTTPException, params
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ..._call.access import insufficient_scope
from ..._call.call import SCOPE_KEY, Call
from ..._call.challenges import ProtectedResource
from ..._call.context import get_identity
from ..._call.identity import Identity
from ..._call.runtime import MountedEndpoint
from ..._call.server import Feature
from ..._fastapi import GraphContext, add_root_route, build_graph, is_bare_scheme
from ..._fastapi.graph import checked_scopes, reads_credentials
from ..._protocol.content import compact

_CORS = {"access-control-allow-origin": "*", "access-control-allow-headers": "*"}


class Authentication(Feature):
    def __init__(self, auth: Any, resource: ProtectedResource | None) -> None:
        self.dependencies = [] if auth is None else [Depends(_authenticator(auth))]
        self.metadata_route = None if resource is None else MetadataRoute(resource)

    def mount(self, app: Any) -> None:
        if self.metadata_route is not None:
            add_root_route(app, self.metadata_route)

    def check(self, endpoint: MountedEndpoint) -> None:
        server = endpoint.server
        if server.settings.has_auth:
            return
        graphs = [endpoint.graph, *(item.plan(endpoint.graph_context).graph for item in server.handlers())]
        if get_identity not in endpoint.inclusion.overrides and any(get_identity in graph.calls for graph in graphs):
            raise ValueError(
                f"A handler or dependency at {endpoint.inclusion.path} takes McpIdentity, "
                "which needs McpRouter(auth=...)."
            )
        is_guarded = any(graph.has_security for graph in graphs) or reads_credentials(endpoint.graph)
        if is_guarded and server.needs_identity(graphs):
            raise ValueError(
                f"The MCP endpoint {endpoint.inclusion.path} has dependencies that check its callers, but no "
                "auth=. So they would all share questions, subscriptions, tasks, rate limits and included servers. "
                "Pass McpRouter(auth=...), a dependency that returns the user's id."
            )


def _authenticator(auth: Any) -> Callable[..., Awaitable[None]]:
    """An endpoint dependency that puts what `auth` returns on the call, and lets nothing else through."""
    if not (callable(auth) or isinstance(auth, params.Depends)):
        raise TypeError(f"auth= takes a dependency, not {auth!r}.")
    marker = auth if isinstance(auth, params.Depends) else Depends(auth)
    if is_bare_scheme(scheme := marker.dependency):
        # Some return the token as a string, which would pass for a subject.
        raise TypeError(
            f"auth= got {type(scheme).__name__}, which reads a credential and does not check it. "
            "Pass a function that depends on it, checks the credential and returns an Identity."
        )
    own_scopes = set(getattr(marker, "scopes", None) or ())

    @lru_cache(maxsize=16)
    def inner_scopes(path_names: frozenset[str]) -> tuple[set[str], set[str]]:
        """The scopes that `auth` asks of its own dependencies: all, and those that one of them checks itself."""
        graph = build_graph(None, [marker], GraphContext(path_names))
        return graph.scopes - own_scopes, checked_scopes(graph) - own_scopes

    async def authenticate(request: Request, who: Any = marker) -> None:
        if who is None or who == "":
            raise HTTPException(401, "Not authenticated", {"WWW-Authenticate": "Bearer"})
        if not isinstance(who, Identity | str):
            raise TypeError(f"`auth` must return an Identity or a subject string, not {type(who).__name__}.")
        call: Call = request.scope[SCOPE_KEY]
        identity = Identity(who) if isinstance(who, str) else who
        if missing := call.endpoint.graph.scopes.difference(identity.scopes):
            # `auth` need not pass on the scopes that it has asked of its own dependencies, if the caller has them.
            inner, checked = inner_scopes(call.endpoint.graph_context.path_names)
            held = (each.scopes for each in call.solver.solved() if isinstance(each, Identity))
            if not missing.issubset(checked.union(*map(inner.intersection, held))):
                raise insufficient_scope(call, identity, missing)
        call.identity = identity

    return authenticate


class MetadataRoute(Route):
    """Serves the RFC 9728 document. FastAPI gives a Starlette route no dependencies, so a host needs no token."""

    def __init__(self, resource: ProtectedResource) -> None:
        document = compact(
            resource=resource.resource,
            authorization_servers=resource.authorization_servers,
            scopes_supported=resource.scopes or None,
            bearer_methods_supported=["header"],
            resource_name=resource.name,
        )

        async def protected_resource_metadata(request: Request) -> Response:
            if request.method in ("GET", "HEAD"):
                return JSONResponse(document, headers={**_CORS, "cache-control": "max-age=300"})
            status = 204 if request.method == "OPTIONS" else 405
            return Response(status_code=status, headers={**_CORS, "allow": "GET, HEAD, OPTIONS"})

        methods = ["GET", "OPTIONS"]
        super().__init__(resource.metadata_path, protected_resource_metadata, methods=methods, include_in_schema=False)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.app(scope, receive, send)  # For any method: Starlette's own 405 would lack the CORS headers.
