"""Tools, resources and prompts: checked once, when they are declared."""

import inspect
import math
import re
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import NoneType
from typing import Any, ClassVar, Self

from .._fastapi import Function, GraphContext, name_of, resolve_hint
from .._protocol.client import CAPABILITIES
from .._protocol.codec import JsonObject, dump
from .._protocol.content import Annotations, EmbeddedResource, Icon, compact
from .._protocol.jsonrpc import Result
from .._protocol.param_headers import find_mirrors
from .._protocol.shaping import ToolOutput, message, shape
from .._protocol.versions import ProtocolVersion, parse_versions
from .._schema.docstrings import describe
from .._schema.repair import suggest
from .._schema.results import InvalidResult, Output, convert, may_be_messages
from .._schema.sdk_results import prompt_parts
from .._schema.unions import NEEDS_DISCRIMINATOR
from .._schema.written_schema import WrittenSchema
from .._settings import Cache, expect, expect_positive
from .completer import Completer
from .handler import CatalogItem, Handler, Plan, Predicate, check_limiter, prefix_errors
from .options import PromptOptions, ResourceOptions, ToolOptions, ViewOptions
from .ui import VIEW_TYPE, tool_meta, view_meta
from .uri_template import UriTemplate, canonical

TAGS_KEY = "fastapi-mcp-server/tags"
SCOPES_KEY = "fastapi-mcp-server/scopes"

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_PROVIDER_NAME_LENGTH = 64
_CONCATENATED = ("dependencies", "tags", "visible")  # A group's values, then the handler's. Other options override.
_HINTS = {
    "read_only": "readOnlyHint",
    "destructive": "destructiveHint",
    "idempotent": "idempotentHint",
    "open_world": "openWorldHint",
}
# Hosts validate a list as a whole, so one option of the wrong type would make them reject every entry.
_TYPES: dict[type, tuple[str, ...]] = {
    str: ("name", "title", "description", "mime_type"),
    bool: (*_HINTS, "text_mirror", "opaque_state", "query_arguments", "pinned", "output_schemas"),
    int: ("size",),
    list: ("dependencies", "tags", "requires", "icons"),
    Mapping: ("meta", "completions"),
    Annotations: ("annotations",),
    Cache: ("cache",),
}
_NULLABLE = ("response_model", "max_result_chars")  # For these, None is a choice, and not the same as leaving them out.


class Declaration(Handler):
    kind: ClassVar[str]
    allowed: ClassVar[frozenset[str]]
    listed = True
    listing: Sequence[Predicate] = ()
    """Predicates that hide the declaration from lists, but do not stop calls."""
    translatable = True
    remover: str | None = None
    """For a part of something larger, such as a skill's file: the router's method that removes the whole."""
    added_by: str | None = None
    """The setting that added the declaration, if the application did not write it."""

    def __init__(self, function: Function, options: Mapping[str, Any]) -> None:
        self.options = {key: value for key, value in options.items() if value is not None or key in _NULLABLE}
        self.name: str = self.options.get("name", name_of(function))
        self.key = self.name
        """The name or URI by which a client requests the declaration."""
        with prefix_errors(f"{self.kind.capitalize()} {self.name!r}"):
            self._read_options()
            super().__init__(function, self.options.get("dependencies", ()))
            described = describe(self.function, self.base.arguments.shape.names)[0]
            self.description: str | None = self.options.get("description", described)
            self._declare()
            if self.base.arguments.union_cost is not None:
                warning = f"{self.kind.capitalize()} {self.name!r}: {NEEDS_DISCRIMINATOR}"
                warnings.warn(warning, stacklevel=_user_stacklevel())
            self.entry(self.base, ProtocolVersion.V2026_07_28)

    def _read_options(self) -> None:
        for option in self.options.keys() - self.allowed:
            meant = suggest(option, self.allowed)
            raise TypeError(f"there is no option {option!r}" + (f"; did you mean {meant!r}" if meant else ""))
        for kind, names in _TYPES.items():
            expect(kind, **{name: self.options.get(name) for name in names})
        if not (isinstance(visible := self.options.get("visible", ()), list | tuple) and all(map(callable, visible))):
            raise TypeError("visible= takes a function that says whether a caller may see it")
        for option, kind in (("icons", Icon), ("requires", str)):
            if not all(isinstance(item, kind) for item in self.options.get(option, ())):
                raise TypeError(f"each item of {option}= must be of type {kind.__name__}")
        self.versions = parse_versions(self.options.get("protocol_versions"))
        self.timeout = self.options.get("timeout")
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise ValueError("timeout must be a positive, finite number of seconds")
        self.requires: Sequence[str] = self.options.get("requires", ())
        for capability in self.requires:
            if capability.partition(".")[0] not in CAPABILITIES:
                raise ValueError(f"requires={capability!r} must begin with one of {', '.join(CAPABILITIES)}")
        self.predicates = [Predicate.of(function) for function in self.options.get("visible", ())]
        self.meta: Mapping[str, Any] = self.options.get("meta", {})
        self.opaque_state: bool = self.options.get("opaque_state", False)

    def _declare(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError("a name must be 1 to 128 of A-Z, a-z, 0-9, '_', '.' and '-'. Pass name=")

    def inherit(self, shared: Mapping[str, Any], prefix: str = "") -> Self:
        """A copy of this declaration, with a group's options and name prefix."""
        return type(self)(self.function, {**self.merge(shared, self.options), "name": prefix + self.name})

    @classmethod
    def merge(cls, shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        merged = {**{key: value for key, value in shared.items() if key in cls.allowed}, **own}
        for key in _CONCATENATED:
            parts = [[part] if callable(part) else part for part in (shared.get(key), own.get(key)) if part is not None]
            if all(isinstance(part, list | tuple) for part in parts):
                merged[key] = [item for part in parts for item in part]
        return merged

    def adjust(self, context: GraphContext) -> GraphContext:
        # Query parameters that a predicate reads cannot be arguments: the handler reuses its solved dependencies.
        read = [
            key for predicate in self.predicates for item in predicate.plan(context).graph.from_url for key in item.keys
        ]
        return replace(
            context, reserved=context.reserved.union(read), query_arguments=self.options.get("query_arguments", False)
        )

    def check(self, context: GraphContext) -> None:
        graph = self.plan(context).graph
        if not graph.calls.isdisjoint(context.overrides):
            return  # The graph includes overridden dependencies, which will not run.
        for item in graph.from_url:
            if item.place == "path" and item.keys <= graph.unoffered:
                warnings.warn(
                    f"{self.kind.capitalize()} {self.name!r} will always fail: the Path() parameter {item.name!r} of "
                    f"{name_of(item.owner)} is not in the endpoint's path. Pass query_arguments=True to make it an "
                    "argument.",
                    stacklevel=1,
                )

    def handlers(self) -> Iterator[Handler]:
        yield self
        yield from self.predicates
        yield from self.listing

    @cached_property
    def item(self) -> CatalogItem:
        return CatalogItem(kind=self.kind, name=self.name, tags=frozenset(self.options.get("tags", ())))

    def entry(self, plan: Plan, version: ProtocolVersion) -> bytes:
        """The encoded entry for `tools/list`, `resources/list` or `prompts/list`."""
        if version not in plan.entries:
            options = self.options
            tags = {TAGS_KEY: list(dict.fromkeys(options["tags"]))} if options.get("tags") else {}
            scopes = {SCOPES_KEY: sorted(plan.graph.scopes)} if plan.graph.scopes else {}
            fields = compact(
                name=self.name,
                title=options.get("title"),
                description=self.description,
                icons=options.get("icons"),
                _meta={**self.meta, **tags, **scopes} or None,
            )
            plan.entries[version] = dump(shape(self.kind, {**fields, **self._fields(plan)}, version))
        return plan.entries[version]

    def _fields(self, plan: Plan) -> JsonObject:
        raise NotImplementedError

    def _returns(self) -> Any:
        if "response_model" in self.options:
            return Any if self.options["response_model"] is None else self.options["response_model"]
        hint = inspect.signature(self.function).return_annotation
        return resolve_hint(self.function, NoneType if hint is None else hint, "the result")


class Tool(Declaration):
    kind = "tool"
    allowed = ToolOptions.__optional_keys__
    text_arguments = False
    route: str | None = None
    """The method and path of the REST route that the tool stands for, if any."""

    def _read_options(self) -> None:
        super()._read_options()
        self.task = self.options.get("task", False)
        if self.task not in (True, False, "required"):
            raise ValueError('task= must be True, False or "required"')
        self.pinned: bool = self.options.get("pinned", False)
        expect_positive(max_result_chars=self.options.get("max_result_chars"))
        self.meta = tool_meta(self.options)
        self.rate_limit = check_limiter(self.options.get("rate_limit"))
        self.written = WrittenSchema(self.options["input_schema"]) if "input_schema" in self.options else None

    def _declare(self) -> None:
        super()._declare()
        if len(self.name) > _PROVIDER_NAME_LENGTH:
            warning = f"Tool {self.name!r}: model providers refuse names of over {_PROVIDER_NAME_LENGTH} characters."
            warnings.warn(warning, stacklevel=_user_stacklevel())
        if self.takes_rest and not self.written:
            raise TypeError("**keywords cannot be described to a model. Name the parameters, or pass input_schema=")
        self.output = Output(self._returns(), mirror=self.options.get("text_mirror", True))

    def _make_plan(self, context: GraphContext) -> Plan:
        plan = super()._make_plan(context)
        plan.mirrors = find_mirrors(self.input_schema(plan))
        return plan

    def view_result(self, value: Any) -> ToolOutput:
        """The output of a tool that has `app=`."""
        output = self.output.tool_output(value)
        if not output.blocks and output.structured is None:
            # The Apps extension requires content, for the model and for hosts that show no views.
            return output._replace(blocks=["The call failed." if output.is_error else "The call succeeded."])
        return output

    def input_schema(self, plan: Plan) -> JsonObject:
        return self.written.schema if self.written else plan.arguments.schema

    def _fields(self, plan: Plan) -> JsonObject:
        hints = {hint: self.options[option] for option, hint in _HINTS.items() if option in self.options}
        output = self.output.schema if self.options.get("output_schemas", True) else None
        return compact(inputSchema=self.input_schema(plan), outputSchema=output, annotations=hints or None)


def _user_stacklevel() -> int:
    """The `stacklevel` of the application's own line, however many of this package's functions lie between."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next(level for level, name in enumerate(modules) if not name.startswith("fastapi_mcp_server."))


class Completable(Declaration):
    """A prompt or resource. A person types its arguments, so hosts can ask for completions."""

    def _declare_completions(self, names: Sequence[str]) -> None:
        arguments = self.base.arguments.shape
        given = dict(self.options.get("completions", {}))
        for name in given.keys() - set(names):
            raise ValueError(f"completions= names {name!r}, which is not one of {list(names)}")
        for name in names:
            if name not in given and (choices := arguments.child(name).choices):
                given[name] = [c if isinstance(c, str) else dump(c).decode() for c in choices if c is not None]
        self.completers = {
            name: Completer(source if callable(source) else _pick_from(source), self, name)
            for name, source in given.items()
        }

    def handlers(self) -> Iterator[Handler]:
        yield from super().handlers()
        yield from self.completers.values()


def _pick_from(choices: Sequence[str]) -> Function:
    if isinstance(choices, str) or not all(isinstance(choice, str) for choice in choices):
        raise TypeError("each value in completions= must be a function or a list of strings")

    async def pick(value: str) -> list[str]:
        typed = value.casefold()
        return [choice for choice in choices if choice.casefold().startswith(typed)]

    return pick


class Prompt(Completable):
    kind = "prompt"
    allowed = PromptOptions.__optional_keys__

    def _declare(self) -> None:
        super()._declare()
        self._declare_completions(list(self.base.arguments.schema["properties"]))
        try:
            annotation = self._returns()
        except TypeError:
            return  # Nothing else reads a prompt's return type, so it may be imported for type checkers only.
        if not may_be_messages(annotation):  # Not an error: the annotation may be all that is wrong.
            advice = "Return text, content, a Message or a list of those."
            warnings.warn(f"Prompt {self.name!r} cannot return {annotation!r}. {advice}", stacklevel=_user_stacklevel())

    def result(self, value: Any, described: JsonObject, version: ProtocolVersion) -> Result:
        """The reply to `prompts/get`. `described` holds the description, in the caller's language."""
        turns, description, meta = convert(prompt_parts, value)
        messages = [message(turn, version) for turn in turns]
        return Result.of({**described, **compact(description=description), "messages": messages}, meta)

    def _fields(self, plan: Plan) -> JsonObject:
        schema = plan.arguments.schema
        arguments = [
            compact(
                name=name,
                title=field.get("title"),
                description=field.get("description"),
                required=name in schema.get("required", ()),
            )
            for name, field in schema["properties"].items()
        ]
        return {"arguments": arguments} if arguments else {}


class Resource(Completable):
    kind = "resource"
    allowed = ResourceOptions.__optional_keys__ | {"uri"}

    def _declare(self) -> None:
        self.uri: str = self.options["uri"]
        self.template = UriTemplate(self.uri)
        self.key = self.key_of(self.uri)
        self.cache: Cache = self.options.get("cache", Cache())
        self.output = Output(self._returns())
        self.mime_type = self.options.get("mime_type", "application/json" if self.output.is_json else None)
        self._check_variables(self.base)
        arguments = self.base.arguments.shape
        self.template.lists = {name for name in self.template.variables if "array" in arguments.child(name).types}
        if self.template.variables and "size" in self.options:
            raise ValueError("size= describes one resource, not a template")
        self._declare_completions(self.template.variables)

    @staticmethod
    def key_of(uri: str) -> str:
        return uri if "{" in uri else canonical(uri)

    def _check_variables(self, plan: Plan, path_names: frozenset[str] = frozenset()) -> None:
        for name in self.template.variables:
            if name not in plan.arguments.shape.accepted and not self.takes_rest:
                raise TypeError(
                    f"the variable {name!r} of {self.uri!r} needs a plain parameter of that name"
                    + (", but that one is read from the endpoint's path" if name in path_names else "")
                    + (", or query_arguments=True" if name in plan.graph.unoffered else "")
                )
            if name in self.template.optional and name in plan.arguments.schema.get("required", ()):
                raise TypeError(f"parameter {name!r} needs a default, because {{?{name}}} is optional")

    def check(self, context: GraphContext) -> None:
        super().check(context)
        plan = self.plan(context)
        self._check_variables(plan, context.path_names)
        for name in plan.arguments.schema.get("required", ()):
            if name not in (plan.arguments.aliases.get(variable, variable) for variable in self.template.variables):
                raise TypeError(f"nothing supplies parameter {name!r}. Add {{{name}}} to {self.uri!r}, or a default")

    def contents(self, value: Any, uri: str) -> list[EmbeddedResource]:
        return self.output.resource_contents(value, uri, self.options.get("mime_type"))

    def _fields(self, plan: Plan) -> JsonObject:
        address = {"uriTemplate" if self.template.variables else "uri": self.uri}
        options = self.options
        return compact(
            **address, mimeType=self.mime_type, size=options.get("size"), annotations=options.get("annotations")
        )


class View(Resource):
    """An HTML resource of the Apps extension, which hosts show in a sandboxed frame."""

    allowed = ViewOptions.__optional_keys__ | {"uri"}

    def _declare(self) -> None:
        if not self.options["uri"].startswith("ui://"):
            raise ValueError(f"the URI of a view must begin with 'ui://', unlike {self.options['uri']!r}")
        super()._declare()
        if self.output.is_json:
            raise TypeError("a view must return its HTML, as str, bytes or a Response")
        self.mime_type, self.meta = VIEW_TYPE, view_meta(self.options)

    def contents(self, value: Any, uri: str) -> list[EmbeddedResource]:
        page, *others = self.output.resource_contents(value, uri, None)
        if others or page.mime_type == "application/json":
            raise InvalidResult("a view must be one HTML document")
        # Hosts read the sandbox's settings from the contents, and use the list entry only as a fallback.
        return [replace(page, uri=uri, mime_type=VIEW_TYPE, meta={**self.meta, **(page.meta or {})} or None)]
