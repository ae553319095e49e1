"""Prompts and resources. A person types their arguments, so hosts can ask for completions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from .._fastapi import DependencyGraph, Function, GraphContext, build_graph, guards_of, with_parameters
from .._protocol.codec import JsonObject, dump
from .._protocol.content import Annotations, EmbeddedResource, compact
from .._protocol.versions import ProtocolVersion
from .._schema.results import InvalidResult, Output, may_be_messages
from .._settings import Cache
from .declaration import Declaration, warn
from .handler import FunctionRunner, Handler, Plan, Runner
from .options import PromptOptions, ResourceOptions, ViewOptions
from .ui import VIEW_TYPE, view_meta
from .uri_template import UriTemplate, canonical


@dataclass(frozen=True, eq=False, kw_only=True)
class Completer(Handler):
    """Suggestions can reveal as much as the prompt or resource does, so its security dependencies run first."""

    owner: Declaration
    argument: str

    def _differs_at(self, context: GraphContext) -> bool:
        return True  # Any override in the owner's graph can change which dependencies run.

    def _graph(self, context: GraphContext) -> DependencyGraph:
        owner, function = self.owner, self.runner.function or with_parameters({})
        context = replace(owner.adjust(context), reserved=frozenset(owner.plan(context).graph.reserved))
        known = {parameter.name for parameter in build_graph(function, (), context).parameters}
        if "arguments" in known:
            known |= {parameter.name for parameter in owner.base.graph.parameters}
        known -= {self.argument, "value", "arguments"}
        guards = guards_of(owner.runner.function, known, context) if owner.runner.function else []
        return build_graph(function, [*owner.dependencies, *guards], context)


@dataclass(frozen=True, eq=False, kw_only=True)
class Completable(Declaration):
    completions: Mapping[str, Any] = field(default_factory=dict)

    @property
    def variables(self) -> Sequence[str]:
        """The names that a person fills in."""
        return list(self.base.arguments.schema["properties"])

    @cached_property
    def completers(self) -> dict[str, Completer]:
        given = dict(self.completions)
        for name in given.keys() - set(self.variables):
            raise ValueError(f"completions= names {name!r}, which is not one of {list(self.variables)}")
        for name in self.variables:
            if name not in given and (choices := self.base.arguments.shape.child(name).choices):
                given[name] = [c if isinstance(c, str) else dump(c).decode() for c in choices if c is not None]
        timeout = None if self.relayed is None else self.timeout
        return {
            name: Completer(_suggester(each), (), timeout, owner=self, argument=name) for name, each in given.items()
        }

    def _validate_completers(self) -> None:
        for completer in self.completers.values():
            _ = completer.base

    def handlers(self) -> Iterator[Handler]:
        yield from (*super().handlers(), *self.completers.values())


def _suggester(source: Runner | Function | Sequence[str]) -> Runner:
    if isinstance(source, Runner):
        return source
    if callable(source):
        return FunctionRunner(source)
    if isinstance(source, str) or not all(isinstance(choice, str) for choice in source):
        raise TypeError("each value in completions= must be a function or a list of strings")

    async def pick(value: str) -> list[str]:
        typed = value.casefold()
        return [choice for choice in source if choice.casefold().startswith(typed)]

    return FunctionRunner(pick)


class Prompt(Completable):
    kind = "prompt"
    allowed = PromptOptions.__optional_keys__

    def _validate(self) -> None:
        super()._validate()
        self._validate_completers()
        with suppress(TypeError):  # Nothing else reads the return type, so it may be imported for type checkers only.
            if isinstance(self.runner, FunctionRunner) and not may_be_messages(annotation := self.runner.returns()):
                # Not an error: the annotation may be all that is wrong.
                advice = "Return text, content, a Message or a list of those."
                warn(f"Prompt {self.name!r} cannot return {annotation!r}. {advice}")

    def _entry_fields(self, plan: Plan, version: ProtocolVersion) -> JsonObject:
        schema = plan.arguments.schema
        arguments = [
            compact(
                name=name,
                title=each.get("title"),
                description=each.get("description"),
                required=name in schema.get("required", ()),
            )
            for name, each in schema["properties"].items()
        ]
        return {"arguments": arguments} if arguments and self.relayed is None else {}


@dataclass(frozen=True, eq=False, kw_only=True)
class Resource(Completable):
    kind: ClassVar[str] = "resource"
    allowed: ClassVar[frozenset[str]] = ResourceOptions.__optional_keys__

    uri: str
    mime_type: str | None = None
    size: int | None = None
    annotations: Annotations | None = None
    cache: Cache = field(default_factory=Cache)

    @staticmethod
    def key_of(uri: str) -> str:
        return uri if "{" in uri else canonical(uri)

    @cached_property
    def key(self) -> str:
        return self.key_of(self.uri)

    @cached_property
    def template(self) -> UriTemplate:
        template, arguments = UriTemplate(self.uri), self.base.arguments.shape
        template.lists = {name for name in template.variables if "array" in arguments.child(name).types}
        return template

    @property
    def variables(self) -> Sequence[str]:
        return self.template.variables

    @cached_property
    def output(self) -> Output:
        return self.runner.output(self.response_model)

    def _validate(self) -> None:
        self._check_variables(self.base)
        if self.variables and self.size is not None:
            raise ValueError("size= describes one resource, not a template")
        self._validate_completers()

    def _check_variables(self, plan: Plan, path_names: frozenset[str] = frozenset()) -> None:
        for name in self.variables if self.relayed is None else ():
            if name not in plan.arguments.shape.accepted and not self.runner.takes_any_argument:
                raise TypeError(
                    f"the variable {name!r} of {self.uri!r} needs a parameter of that name"
                    + (", but that one is read from the endpoint's path" if name in path_names else "")
                )
            if name in self.template.optional and name in plan.arguments.schema.get("required", ()):
                raise TypeError(f"parameter {name!r} needs a default, because {{?{name}}} is optional")

    def check(self, context: GraphContext) -> None:
        plan = self.plan(context)
        self._check_variables(plan, context.path_names)
        for name in plan.arguments.schema.get("required", ()):
            if name not in (plan.arguments.aliases.get(variable, variable) for variable in self.variables):
                raise TypeError(f"nothing supplies parameter {name!r}. Add {{{name}}} to {self.uri!r}, or a default")

    def contents(self, value: Any, uri: str) -> list[EmbeddedResource]:
        return self.output.resource_contents(value, uri, self.mime_type)

    def _entry_fields(self, plan: Plan, version: ProtocolVersion) -> JsonObject:
        address = {"uriTemplate" if self.variables else "uri": self.uri}
        default = "application/json" if self.output.schema is not None else None
        return compact(**address, mimeType=self.mime_type or default, size=self.size, annotations=self.annotations)


class View(Resource):
    """An HTML resource of the Apps extension, which hosts show in a sandboxed frame."""

    allowed = ViewOptions.__optional_keys__

    @classmethod
    def _as_fields(cls, options: dict[str, Any]) -> dict[str, Any]:
        common = {key: value for key, value in options.items() if key in Resource.allowed}
        return {**common, "meta": view_meta(options), "mime_type": VIEW_TYPE}

    def _validate(self) -> None:
        if not self.uri.startswith("ui://"):
            raise ValueError(f"the URI of a view must begin with 'ui://', unlike {self.uri!r}")
        super()._validate()
        if self.output.schema is not None:
            raise TypeError("a view must return its HTML, as str, bytes or a Response")

    def contents(self, value: Any, uri: str) -> list[EmbeddedResource]:
        page, *others = self.output.resource_contents(value, uri, None)
        if others or page.mime_type == "application/json":
            raise InvalidResult("a view must be one HTML document")
        # Hosts read the sandbox's settings from the contents, and use the list entry only as a fallback.
        return [replace(page, uri=uri, mime_type=VIEW_TYPE, meta={**self.meta, **(page.meta or {})} or None)]
