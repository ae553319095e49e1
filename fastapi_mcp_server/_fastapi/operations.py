"""What a REST route takes and gives, read from FastAPI's description of it."""

import inspect
import re
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from fastapi import params
from fastapi.datastructures import DefaultPlaceholder
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from fastapi.security import APIKeyQuery
from pydantic import BaseModel, ConfigDict, Json, create_model
from pydantic.fields import FieldInfo
from starlette.convertors import FloatConvertor, IntegerConvertor
from starlette.datastructures import UploadFile
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import compile_path

from .app_routes import AppRoute
from .functions import Function
from .url_parameters import spelling
from .versions import RouteContext

Place = Literal["path", "query", "body", "form"]
Documented = Callable[[Any], Mapping[str, str]]
"""What a function's docstring says of each parameter."""

_CONVERTED: dict[type, type] = {IntegerConvertor: int, FloatConvertor: float}


@dataclass(frozen=True)
class RouteInput:
    """One value that a route reads from the URL or the body."""

    place: Place
    name: str
    """The name in the HTTP request, which is the alias if there is one."""
    info: FieldInfo
    description: str | None = None

    @property
    def is_file(self) -> bool:
        declared = isinstance(self.info, params.File) or _mentions(self.info.annotation, UploadFile)
        return self.place == "form" and declared

    @property
    def is_list(self) -> bool:
        return any(get_origin(member) or member is list for member in _members(self.info.annotation))


@dataclass(frozen=True)
class DescribedRoute:
    """A route as one app serves it. Nothing here keeps that app alive."""

    route: "weakref.ref[APIRoute]"
    mounts: "tuple[weakref.ref[Any], ...]"
    """The mounts between that app and the route, outermost first."""
    method: str
    path: str
    pattern: re.Pattern[str]
    inputs: list[RouteInput]
    embeds_body: bool
    media_type: str
    """The media type of the request's body."""
    summary: str | None
    description: str | None
    tags: list[str]
    scopes: frozenset[str]
    calls: frozenset[Any]
    """The route's dependencies, at any depth."""
    response_model: Any
    """The route's response model, or None if the JSON that the route sends may differ from it."""
    omits_fields: bool
    redirects: frozenset[int]
    """The redirects that its status code, its response class, its return annotation or `responses=` declare."""


def describe_route(
    found: AppRoute, method: str, guards: Collection[Function], documented: Documented
) -> DescribedRoute:
    """Describe a route. Query values that `guards`, the MCP endpoint's dependencies, read never become inputs."""
    context = found.context
    route = context.original_route
    assert isinstance(route, APIRoute)
    response_class = context.response_class
    response_class = response_class.value if isinstance(response_class, DefaultPlaceholder) else response_class
    if context.is_sse_stream or getattr(response_class, "media_type", None) == "text/event-stream":
        raise TypeError("it is an event stream, which need not end, and a tool has one result")
    nodes = list(_walk(context.dependant))
    bodies = [field for node in nodes for field in node.body_params]
    reshaped = context.response_model_include is not None or context.response_model_exclude
    described = issubclass(response_class, JSONResponse) and context.response_model_by_alias and not reshaped
    returned = str(getattr(context.endpoint, "__annotations__", {}).get("return"))
    is_redirect = issubclass(response_class, RedirectResponse) or RedirectResponse.__name__ in returned
    statuses = {str(each).upper() for each in (int(context.status_code or 200), *context.responses)}
    pattern, convertors = context.path_regex, context.param_convertors
    if found.mounts:
        pattern, _, convertors = compile_path(found.path)
    return DescribedRoute(
        route=weakref.ref(route),
        mounts=tuple(weakref.ref(mount.original_route) for mount in found.mounts),
        method=method,
        path=found.path_format,
        pattern=pattern,
        inputs=_inputs(convertors, nodes, guards, documented),
        embeds_body=len({field.name for field in bodies}) > 1
        or any(getattr(field.field_info, "embed", None) for field in bodies),
        media_type=context.body_field.field_info.media_type if context.body_field else "",
        summary=context.summary,
        description=context.description,
        tags=[str(tag.value if isinstance(tag, Enum) else tag) for tag in context.tags],
        scopes=frozenset(scope for node in nodes for scope in node.own_oauth_scopes or ()),
        calls=frozenset(dependencies_of(context)),
        response_model=context.response_model if described else None,
        omits_fields=any(getattr(context, f"response_model_exclude_{what}") for what in ("unset", "defaults", "none")),
        redirects=frozenset(each for each in range(300, 309) if is_redirect or {str(each), "3XX"} & statuses),
    )


def dependencies_of(context: RouteContext) -> list[Any]:
    return [node.call for child in context.dependant.dependencies for node in _walk(child)]


def _walk(node: Dependant) -> Iterator[Dependant]:
    yield node
    for child in node.dependencies:
        yield from _walk(child)


def _inputs(
    convertors: Mapping[str, Any], nodes: list[Dependant], guards: Collection[Function], documented: Documented
) -> list[RouteInput]:
    reserved = {call.model.name for call in (*guards, *(n.call for n in nodes)) if isinstance(call, APIKeyQuery)}
    found: dict[tuple[Place, str], RouteInput] = {}
    for node in nodes:
        for item in _declared(node, documented(node.call)):
            if item.place == "query" and (node.call in guards or not getattr(item.info, "include_in_schema", True)):
                reserved.add(item.name)
            first = found.setdefault((item.place, item.name), item)
            if item.info.is_required() and not first.info.is_required():
                found[item.place, item.name] = item
    path = [
        found.get(("path", name)) or RouteInput("path", name, _field(_CONVERTED.get(type(convertor), str), ...))
        for name, convertor in convertors.items()
    ]
    query = [item for item in found.values() if item.place == "query" and item.name not in reserved]
    return [*path, *query, *(item for item in found.values() if item.place in ("body", "form"))]


def _declared(node: Dependant, documented: Mapping[str, str]) -> Iterator[RouteInput]:
    groups: dict[Place, Any] = {"path": node.path_params, "query": node.query_params, "body": node.body_params}
    for group, fields in groups.items():
        for field in fields:
            info = field.field_info
            place: Place = "form" if isinstance(info, params.Form) else group
            models = [member for member in _members(info.annotation) if _is_a(member, BaseModel)]
            is_json = any(isinstance(item, Json) for item in info.metadata)  # type: ignore[misc]
            if place in ("path", "body") or not models or is_json:
                yield RouteInput(
                    place, spelling(field.name, info), info, info.description or documented.get(field.name)
                )
                continue
            # A query or form model is only a way to declare several flat parameters.
            optional = len(_members(info.annotation)) > 1
            for model in models:
                for name, inner in model.model_fields.items():
                    loose = (
                        _field(Annotated[inner.annotation, inner], None) if optional and inner.is_required() else inner
                    )
                    yield RouteInput(place, spelling(name, inner), loose, inner.description)


def _field(annotation: Any, default: Any) -> FieldInfo:
    holder: type[BaseModel] = create_model(
        "Holder", __config__=ConfigDict(defer_build=True), value=(annotation, default)
    )
    return holder.model_fields["value"]


def _members(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for choice in get_args(annotation) for member in _members(choice)]
    return [NoneType if annotation is None else annotation]


def _is_a(annotation: Any, kind: type) -> bool:
    return inspect.isclass(annotation) and not get_origin(annotation) and issubclass(annotation, kind)


def _mentions(annotation: Any, kind: type) -> bool:
    return _is_a(annotation, kind) or any(_mentions(item, kind) for item in get_args(annotation))
