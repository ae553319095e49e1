"""The tools, resources and prompts of a router or a group, which can change at run time."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from .declaration import Declaration
from .handler import Handler, prefix_errors
from .resources import Resource
from .tool import Rule, Tool
from .uri_template import MAX_URI_LENGTH, Uri

D = TypeVar("D", bound=Declaration)


@dataclass(frozen=True)
class _Parent:
    catalog: "weakref.ref[Catalog]"
    prefix: str
    shared: Mapping[str, Any]


class Catalog:
    def __init__(self, shared: Mapping[str, Any] | None = None, *, checks_scopes: bool = True) -> None:
        self._checks_scopes = checks_scopes
        self.shared = shared or {}
        """Options that apply to every declaration."""
        self.rules: list[Rule] = []
        self.members: dict[str, dict[str, Any]] = {"tool": {}, "resource": {}, "prompt": {}, "method": {}}
        self.hooks: dict[str, Handler] = {}
        """Functions of which a router has one at most, such as its `resources/list` handler."""
        self.listeners: list[Callable[[Declaration], None]] = []
        """Called when a declaration has been added or removed."""
        self._added: list[str] = []
        self._templates: list[Resource] = []
        self._parents: list[_Parent] = []
        self._copies: dict[Declaration, list[tuple[weakref.ref[Catalog], Declaration]]] = {}

    def admit(self, declaration: D) -> D:
        """The declaration as this catalog serves it: with the shared options and the rules applied, and validated."""
        admitted: Any = declaration if declaration.added_by else declaration.under(self.shared)
        with prefix_errors(f"{declaration.kind.capitalize()} {declaration.name!r}"):
            if admitted.scopes and not self._checks_scopes:
                raise ValueError(
                    "scopes cannot be checked without McpRouter(auth=...), which says what scopes a caller has"
                )
            for rule in self.rules if isinstance(admitted, Tool) else ():
                admitted = rule(admitted)
        admitted.validate()
        return cast(D, admitted)

    def add(self, declaration: D) -> D:
        self.insert(admitted := self.admit(declaration))
        return admitted

    def insert(self, declaration: Declaration) -> None:
        """Add a declaration that has been admitted."""
        members = self.members[declaration.kind]
        if declaration.key in members:
            if setting := declaration.added_by or members[declaration.key].added_by:
                raise ValueError(f"{setting} adds a tool named {declaration.key!r}. Give your own another name.")
            raise ValueError(
                f"{declaration.kind.capitalize()} {declaration.key!r} is declared twice. "
                "Give one another name, or remove the first."
            )
        if isinstance(declaration, Resource) and declaration.template.variables:
            for other in self._templates:
                if other.template.pattern == declaration.template.pattern:
                    raise ValueError(f"The templates {other.uri!r} and {declaration.uri!r} match the same URIs.")
            self._templates = sorted([*self._templates, declaration], key=lambda item: item.template.precedence)
        members[declaration.key] = declaration
        if declaration.added_by:
            self._added.append(declaration.key)
        for key in (key for key in self._added if key in members):  # The application's own tools are listed first.
            members[key] = members.pop(key)
        try:
            for parent in self._parents:
                self._copy_to(declaration, parent)
        except Exception:
            self._discard(declaration)
            raise
        self.changed(declaration)

    def changed(self, declaration: Declaration) -> None:
        for listener in self.listeners:
            listener(declaration)

    def remove(self, kind: str, key: str) -> None:
        if key not in self.members[kind]:
            raise KeyError(f"There is no {kind} {key!r} to remove.")
        self._discard(self.members[kind][key])

    def _discard(self, declaration: Declaration) -> None:
        if self.members[declaration.kind].get(declaration.key) is not declaration:
            return
        del self.members[declaration.kind][declaration.key]
        self._templates = [template for template in self._templates if template is not declaration]
        for reference, copy in self._copies.pop(declaration, ()):
            if parent := reference():
                parent._discard(copy)
        self.changed(declaration)

    def include(self, child: "Catalog", prefix: str, shared: Mapping[str, Any]) -> None:
        """Copy the declarations of `child` into this catalog, including those that it gets later."""
        if child in self._self_and_ancestors():
            raise ValueError("A group cannot include itself, or a group that includes it.")
        parent = _Parent(weakref.ref(self), prefix, shared)
        before = set(self.declarations())
        try:
            for declaration in child.declarations():
                child._copy_to(declaration, parent)
        except Exception:
            for copy in set(self.declarations()) - before:
                self._discard(copy)
            raise
        child._parents = [*(other for other in child._parents if other.catalog()), parent]

    def _self_and_ancestors(self) -> Iterator["Catalog"]:
        yield self
        for parent in self._parents:
            if catalog := parent.catalog():
                yield from catalog._self_and_ancestors()

    def _copy_to(self, declaration: Declaration, parent: _Parent) -> None:
        if catalog := parent.catalog():
            copy = catalog.add(replace(declaration.under(parent.shared, parent.prefix)))
            alive = [pair for pair in self._copies.get(declaration, ()) if pair[0]()]
            self._copies[declaration] = [*alive, (parent.catalog, copy)]

    def declarations(self) -> list[Declaration]:
        return [declaration for members in self.members.values() for declaration in list(members.values())]

    def handlers(self) -> Iterator[Handler]:
        for owner in (*self.declarations(), *self.hooks.values()):
            yield from owner.handlers()

    def match(self, uri: str) -> Iterator[tuple[Resource, dict[str, str]]]:
        """The resources that a URI could name, best first, each with its variables."""
        if len(uri) > MAX_URI_LENGTH:
            return
        parsed = Uri(uri)
        if exact := self.members["resource"].get(parsed.canonical):
            yield exact, {}
        for resource in self._templates:
            if (variables := resource.template.match(parsed)) is not None:
                yield resource, variables
