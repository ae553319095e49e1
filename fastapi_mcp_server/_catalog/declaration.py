"""What every tool, prompt, resource and method is: a frozen value whose fields are its options."""

import inspect
import math
import re
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from .._fastapi import EMPTY, DependencyGraph, Function, GraphContext, build_graph, name_of, with_parameters
from .._protocol.client import CAPABILITIES
from .._protocol.codec import JsonObject, dump
from .._protocol.content import Icon, compact
from .._protocol.shaping import shape
from .._protocol.versions import NEWEST, ProtocolVersion, parse_versions
from .._schema.docstrings import describe
from .._schema.unions import NEEDS_DISCRIMINATOR
from .handler import CatalogItem, FunctionRunner, Handler, Plan, Predicate, Provider, Runner, prefix_errors
from .options import ADDED_UP, checked

TAGS_KEY = "fastapi-mcp-server/tags"
SCOPES_KEY = "fastapi-mcp-server/scopes"

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Declaration(Handler):
    """`options.py` explains the options. Whatever follows from them is computed once, by `validate` or at first use."""

    kind: ClassVar[str]
    allowed: ClassVar[frozenset[str]]
    remover: ClassVar[str | None] = None
    """For a part of something larger, such as a skill's file: the router's method that removes the whole."""

    name: str
    title: str | None = None
    description: str | None = None
    icons: Sequence[Icon] | None = None
    tags: Sequence[str] = ()
    meta: Mapping[str, Any] = field(default_factory=dict)
    scopes: Sequence[str] = ()
    visible: Sequence[Function] = ()
    protocol_versions: Sequence[str] | None = None
    requires: Sequence[str] = ()
    opaque_state: bool = False
    response_model: Any = EMPTY
    listed: bool = True
    added_by: str | None = None
    """The setting that added the declaration, if the application did not write it."""
    relayed: JsonObject | None = None
    """The members of another server's list entry that no option stands for."""

    @classmethod
    def of(cls, work: Runner | Function, options: Mapping[str, Any], **fields: Any) -> Self:
        """A declaration from the options that an application gave, which are checked, and from other fields."""
        options = {**options, "name": name_of(work) if options.get("name") is None else options["name"]}
        with prefix_errors(f"{cls.kind.capitalize()} {options['name']!r}"):
            runner = work if isinstance(work, Runner) else FunctionRunner(work)
            return cls(runner, **cls._as_fields(checked(options, cls.allowed)), **fields)

    @classmethod
    def _as_fields(cls, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def under(self, shared: Mapping[str, Any], prefix: str = "") -> Self:
        """A copy with the options of a group or a router. Guards and tags add up; otherwise its own option wins."""
        changes: dict[str, Any] = {"name": prefix + self.name} if prefix else {}
        for key in self.allowed.intersection(shared):
            if key in ADDED_UP:
                changes[key] = (*shared[key], *getattr(self, key))
            elif getattr(self, key) is getattr(type(self), key):
                changes[key] = shared[key]
        return replace(self, **changes) if changes else self

    def validate(self) -> None:
        """Raise for a mistake in the declaration, and do the work that its first call would otherwise wait for."""
        with prefix_errors(f"{self.kind.capitalize()} {self.name!r}"):
            if self.timeout is not None and not 0 < self.timeout < math.inf:
                raise ValueError("timeout must be a positive, finite number of seconds")
            for capability in self.requires:
                if capability.partition(".")[0] not in CAPABILITIES:
                    raise ValueError(f"requires={capability!r} must begin with one of {', '.join(CAPABILITIES)}")
            if self.base.arguments.union_cost is not None:
                warn(f"{self.kind.capitalize()} {self.name!r}: {NEEDS_DISCRIMINATOR}")
            self._validate()
            if self.versions:
                self.entry(self.base, NEWEST)

    def _validate(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError("a name must be 1 to 128 of A-Z, a-z, 0-9, '_', '.' and '-'. Pass name=")

    @cached_property
    def key(self) -> str:
        """The name or URI by which a client requests the declaration."""
        return self.name

    @cached_property
    def versions(self) -> frozenset[ProtocolVersion]:
        return parse_versions(self.protocol_versions)

    @cached_property
    def predicates(self) -> list[Predicate]:
        return [Predicate.of(function) for function in self.visible]

    @cached_property
    def listing(self) -> list[Predicate]:
        """Predicates that hide the declaration from lists, but do not stop calls."""
        return []

    @property
    def providers(self) -> Sequence[Provider]:
        return self.runner.providers

    @cached_property
    def translatable(self) -> bool:
        return self.relayed is None

    @cached_property
    def item(self) -> CatalogItem:
        return CatalogItem(kind=self.kind, name=self.name, tags=frozenset(self.tags))

    @cached_property
    def text(self) -> str | None:
        """The description that is published: the option, or else the function's docstring."""
        if self.description is not None or self.runner.function is None:
            return self.description
        return describe(self.runner.function, self.base.arguments.shape.names)[0]

    def adjust(self, context: GraphContext) -> GraphContext:
        """The endpoint's context as it is for this declaration, whose `Query()` and `Path()` parameters are arguments.

        Those that a predicate or a provider reads from the URL are not, because their solved dependencies are reused.
        """
        graphs = [helper.plan(context).graph for helper in (*self.predicates, *self.providers)]
        read = [key for graph in graphs for item in graph.from_url for key in item.keys]
        return replace(context, reserved=context.reserved.union(read), url_arguments=True)

    def _graph(self, context: GraphContext) -> DependencyGraph:
        graph = build_graph(self.runner.function or with_parameters({}), self.dependencies, self.adjust(context))
        graph.scopes.update(self.scopes, self.runner.scopes, *(each.base.graph.scopes for each in self.providers))
        graph.calls |= self.runner.calls
        return graph

    def handlers(self) -> Iterator[Handler]:
        yield from (self, *self.predicates, *self.listing, *self.providers)

    def entry(self, plan: Plan, version: ProtocolVersion) -> bytes:
        """The encoded entry for `tools/list`, `resources/list` or `prompts/list`."""
        if version not in plan.entries:
            tags = {TAGS_KEY: list(dict.fromkeys(self.tags))} if self.tags else {}
            scopes = {SCOPES_KEY: sorted(plan.graph.scopes)} if plan.graph.scopes else {}
            meta = {**self.meta, **tags, **scopes} or None
            fields = compact(name=self.name, title=self.title, description=self.text, icons=self.icons, _meta=meta)
            fields = {**(self.relayed or {}), **fields, **self._entry_fields(plan, version)}
            plan.entries[version] = dump(shape(self.kind, fields, version))
        return plan.entries[version]

    def _entry_fields(self, plan: Plan, version: ProtocolVersion) -> JsonObject:
        raise NotImplementedError


def warn(message: str) -> None:
    """Warn at the application's own line, however many of this package's functions lie between."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    level = next(level for level, name in enumerate(modules, 1) if not name.startswith("fastapi_mcp_server."))
    warnings.warn(message, stacklevel=level)
