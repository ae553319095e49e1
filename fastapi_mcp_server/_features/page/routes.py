"""The one route that serves the page, its files, and the ways to sign in to the endpoint."""

import hashlib
import html
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import cache, partial
from importlib.resources import files
from string import Template
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from fastapi import APIRouter
from fastapi.encoders import jsonable_encoder
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Match, compile_path
from starlette.types import Scope

from ..._call.call import Call
from ..._call.runtime import Method, MountedEndpoint
from ..._call.server import Feature, Server
from ..._fastapi import (
    APIKeyBase,
    APIRoute,
    DependencyGraph,
    HandlersRoute,
    SecurityBase,
    matched_inclusion,
    route_contexts,
)
from ..._protocol.codec import JsonObject, dump
from ..._protocol.jsonrpc import Result
from .openapi import add_operation


class _Default(str):
    """Distinguishes the default `docs_url` from the same text passed by the app, which turns the page on always."""


DEFAULT_DOCS_URL: str = _Default("{path}/docs")

_REST = "mcp_page_file"
_FOLDER = "_mcp"  # Keeps the files apart from the app's own, wherever `docs_url` puts the page.
_ACCESS = f"/{_FOLDER}/access.json"
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml", "html": "text/html"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src {connect}; img-src 'self' data:; "
    "media-src data:; frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_OWN_POLICIES = {
    # The sign-in window calls the issuer's endpoints, whose origins only the issuer's metadata names.
    "login.html": _POLICY.format(connect="'self' https: http:"),
    # Without `allow-same-origin`, a view has an origin of its own. The frame adds the view's declared policy.
    "sandbox.html": "sandbox allow-scripts allow-forms; frame-ancestors 'self'",
}


def add_page(router: APIRouter, server: Server, entry: HandlersRoute, path: str, docs_url: str | None) -> None:
    """Serve the page below the router's prefix, and describe the endpoint in OpenAPI."""
    if docs_url is None:
        add_operation(entry, path, None)
        return
    page = docs_url.replace("{path}", path.rstrip("/"))
    if not page.startswith("/") or "?" in page or "#" in page:
        raise ValueError(f"docs_url={docs_url!r} must be a path that begins with '/' or '{{path}}/', or None.")
    if page.rstrip("/") == path.rstrip("/"):
        raise ValueError(f"docs_url={docs_url!r} is the endpoint's own path. Give the page another.")
    if missing := compile_path(path or "/")[2].keys() - compile_path(page)[2].keys():
        raise ValueError(f"docs_url={docs_url!r} needs {{{min(missing)}}}, or the page cannot find path={path!r}.")
    access = partial(_describe_access, server, entry)
    served = _Page(router.prefix, page, path, access, always=not isinstance(docs_url, _Default))
    options: dict[str, Any] = {"name": "mcp_page", "operation_id": "mcp_page", "include_in_schema": False}
    router.routes.append(_PageRoute(served.route_path, served, methods=["GET", "HEAD"], **options))
    add_operation(entry, path, page)
    server.use(_Caller())


class _Caller(Feature):
    """Tells the page whether two tokens are one user's, so that signing in again keeps that user's work."""

    def methods(self) -> Mapping[str, Method]:
        return {"fastapi-mcp-server/caller": Method(self._name)}

    async def _name(self, call: Call) -> Result:
        id_ = hashlib.sha256(call.owner.encode()).hexdigest() if call.owner else None
        return Result.of({"id": id_, "approvals": call.login is not None})


def find_page(app: Any, endpoint: str) -> str | None:
    """The path of the page of one of the app's endpoints, unless it is off."""
    for context in route_contexts(app.routes):
        if isinstance(page := context.endpoint, _Page) and page.is_on(app):
            path = str(context.path).removesuffix(f"{{{_REST}:path}}")
            if (path.rstrip("/").removesuffix(page.base) + page.entry).rstrip("/") == endpoint.rstrip("/"):
                return path
    return None


class _PageRoute(APIRoute):
    """Skips the dependencies of the app and the include: a browser has no credentials until the page asks for them."""

    endpoint: "_Page"

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, child_scope = super().matches(scope)
        if match is Match.FULL and self.endpoint.has(scope.get("app"), child_scope["path_params"][_REST]):
            return match, child_scope
        return Match.NONE, {}

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


class _Page:
    def __init__(
        self, prefix: str, page: str, endpoint: str, access: Callable[[Scope], JsonObject], *, always: bool
    ) -> None:
        base = page.rstrip("/")
        self.route_path = f"{prefix + base or '/'}{{{_REST}:path}}"
        self._page = compile_path(base)[1] if base else ""
        self._endpoint = compile_path(endpoint)[1] if endpoint else ""
        self._slash = "" if prefix + base else "/"
        self._access = access
        self._always = always
        self.base, self.entry = base, endpoint

    def is_on(self, app: Any) -> bool:
        return self._always or bool(getattr(app, "openapi_url", None))

    def has(self, app: Any, rest: str) -> bool:
        """Whether `rest`, the path below the page, names the page or one of its files."""
        return self.is_on(app) and (self._slash + rest in ("", "/", _ACCESS) or self._slash + rest in _files())

    async def __call__(self, request: Request) -> Response:
        rest = self._slash + request.path_params[_REST]
        if rest in _files():
            body, headers = _files()[rest]
            if headers["etag"] in request.headers.get("if-none-match", ""):
                return Response(status_code=304, headers=headers)
            return Response(body, headers=headers)
        values = request.path_params
        depth, endpoint = self._page.format_map(values).count("/"), self._endpoint.format_map(values)
        prefix = request.scope["path"].removesuffix(rest).rsplit("/", depth)[0]
        access = self._access({**request.scope, "method": "POST", "path": prefix + endpoint})
        if rest == _ACCESS:
            return JSONResponse(access, headers=_headers())
        # Every address is relative to the page's own, so it holds behind any prefix, mount or proxy.
        last_segment = quote(request.scope["path"].rpartition("/")[2])
        document = _index().substitute(
            files=html.escape(f"./{last_segment}/{_FOLDER}" if last_segment else f"./{_FOLDER}"),
            depth=depth,
            endpoint=html.escape(quote(endpoint)),
        )
        policy = _POLICY.format(connect=" ".join(["'self'", *sorted(_password_origins(access))]))
        return HTMLResponse(document, headers=_headers(policy))


def _headers(policy: str | None = None) -> dict[str, str]:
    return {
        "content-security-policy": policy or _POLICY.format(connect="'self'"),
        "x-content-type-options": "nosniff",
        "referrer-policy": "same-origin",
        "cache-control": "no-cache",
    }


@cache
def _index() -> Template:
    return Template((files(__package__) / "static" / "index.html").read_text("utf-8"))


@cache
def _files() -> dict[str, tuple[bytes, dict[str, str]]]:
    """Body and headers by path. A request only ever picks from this table."""
    table = {}
    for file in (files(__package__) / "static").iterdir():
        if file.name != "index.html" and (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2])):
            body = file.read_bytes()
            headers = _headers(_OWN_POLICIES.get(file.name))
            headers["content-type"] = f"{media_type}; charset=utf-8"
            headers["etag"] = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
            table[f"/{_FOLDER}/{file.name}"] = body, headers
    return table


def _describe_access(server: Server, entry: HandlersRoute, scope: Scope) -> JsonObject:
    """`scope` is that of a request to the endpoint. Security schemes have the form that OpenAPI gives them."""
    app, inclusion = scope["app"], matched_inclusion(scope, entry)
    endpoint = MountedEndpoint(server, app, inclusion, inclusion.path_names)
    schemes = _schemes_in(endpoint.graph)
    # If the endpoint checks `Authorization` itself, it would refuse a token for a handler's own scheme.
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


def _password_origins(access: JsonObject) -> set[str]:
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
