"""`arguments=`: a tool's arguments under other names, with other defaults, or fixed. It works on any source's."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fastapi import params
from pydantic import Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from .._fastapi import EMPTY
from .._protocol.codec import JsonObject
from .arguments import Arguments, Bound, InvalidArguments, Unknown, dotted, listed
from .repair import Shape, added_by_host, suggest

_PORTABLE = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic refuses a whole request for one name outside this.
_SIGNS = {"<=": "_lte", ">=": "_gte", "<": "_lt", ">": "_gt", "!=": "_not"}
_ANY: TypeAdapter[Any] = TypeAdapter(Any)


@dataclass(frozen=True, kw_only=True)
class Argument:
    """Changes one argument of a tool.

    ```python
    mcp.expose(update_item, arguments={"item_id": Argument(name="list_id"), "group": Argument(value=Depends(group))})
    ```
    """

    name: str | None = None
    """The name that callers use."""
    description: str | None = None
    default: Any = EMPTY
    """The value for a call that leaves the argument out."""
    value: Any = EMPTY
    """Fixes the argument: a constant, or a `Depends`. It is then in no schema, and no caller can set it."""

    def __post_init__(self) -> None:
        if not (self.name is None or (isinstance(self.name, str) and _PORTABLE.fullmatch(self.name))):
            raise ValueError(f"Argument(name={self.name!r}) must be 1 to 64 of A-Z, a-z, 0-9, '_', '.' and '-'.")
        if not isinstance(self.description, str | None):
            raise TypeError("Argument(description=...) takes a string.")
        if self.value is not EMPTY and (self.name or self.description or self.default is not EMPTY):
            raise ValueError(
                "An Argument with value= is hidden from callers, so it has no name, description or default."
            )
        if isinstance(self.default, Secret | SecretStr | SecretBytes):
            raise TypeError("A default is published in the tool's schema. Pass a secret as Argument(value=...).")
        if isinstance(self.default, params.Depends) or (callable(self.value) and self.value is not EMPTY):
            raise TypeError("To take an argument from a dependency, pass Argument(value=Depends(function)).")

    @property
    def is_injected(self) -> bool:
        return isinstance(self.value, params.Depends)


def reshaped(inner: Arguments, changes: Mapping[str, Argument], *, respell: bool) -> Arguments:
    """`inner` with these changes. With `respell`, names that providers refuse are published in another spelling."""
    names = list(inner.schema.get("properties", ()))
    for name in changes.keys() - set(names):
        raise ValueError(f"arguments= names {name!r}, which is not one of {names}")
    changes = dict(changes)
    taken = {*names, *(change.name for change in changes.values())}
    for name in (name for name in names if respell and not _PORTABLE.fullmatch(name)):
        if (change := changes.get(name, Argument())).name is None and change.value is EMPTY:
            changes[name] = replace(change, name=_respelled(name, taken))
            taken.add(changes[name].name)
    return Reshaped(inner, changes) if changes else inner


def _respelled(name: str, taken: set[str | None]) -> str:
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    for sign, word in _SIGNS.items():
        plain = plain.replace(sign, word)
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", plain).strip("_")[:60] or "argument"
    return next(each for each in (stem, *(f"{stem}_{n}" for n in range(2, len(taken) + 3))) if each not in taken)


class Reshaped(Arguments):
    def __init__(self, inner: Arguments, changes: Mapping[str, Argument]) -> None:
        self._inner = inner
        self._changes = changes
        self._fixed = {name: change for name, change in changes.items() if change.value is not EMPTY}
        self._published = {name: change.name for name, change in changes.items() if change.name}
        self._original = {published: name for name, published in self._published.items()}
        self._defaults = {
            n: _as_json(n, change.default) for n, change in changes.items() if change.default is not EMPTY
        }
        self._constants = {n: _as_json(n, change.value) for n, change in self._fixed.items() if not change.is_injected}
        self.own, self.union_cost = inner.own, inner.union_cost
        self.schema = self._edit(inner.schema)
        self.source = self._edit(inner.source)
        self.shape = Shape([self.source], self.source.get("$defs", {}), {})
        self._is_open = inner.schema.get("additionalProperties", False) is not False
        self._hidden = {*self._fixed, *self._published, *inner.aliases, *inner.shape.accepted}
        """Where any other name is taken, these must still not reach a changed argument, as its aliases could."""
        names = "|".join(map(re.escape, self._published))
        self._mention = re.compile(rf"""(^(?:- )?(?:(?:body|path|query)\.)?|['"`])({names})(?=[:.\['"`]|$)""", re.M)
        fixed = "|".join(map(re.escape, self._fixed))
        self._about_fixed = re.compile(rf"^(- )?(?:(?:body|path|query)\.)?(?:{fixed})[:.\[].*", re.M)

    def _edit(self, schema: JsonObject) -> JsonObject:
        properties = {}
        for name, each in schema.get("properties", {}).items():
            if (change := self._changes.get(name)) is not None:
                each = dict(each) if isinstance(each, dict) else {}
                if change.name is not None:
                    each.pop("title", None)  # It is usually the old name.
                if change.description is not None:
                    each["description"] = change.description
                elif not _PORTABLE.fullmatch(name):  # The new spelling can lose what the name said.
                    each.setdefault("description", name)
                if name in self._defaults:
                    each["default"] = to_jsonable_python(change.default)  # With any secret inside it masked.
            if (published := self._published.get(name, name)) in properties and name not in self._fixed:
                raise ValueError(f"arguments= gives two arguments the name {published!r}")
            if name not in self._fixed:
                properties[published] = each
        given = {*self._fixed, *self._defaults}
        required = [self._published.get(name, name) for name in schema.get("required", ()) if name not in given]
        rest = {keyword: value for keyword, value in schema.items() if keyword != "required"}
        return {**rest, "properties": properties, **({"required": required} if required else {})}

    def bind(
        self, sent: JsonObject, *, strict: bool = False, unknown: Unknown = "ignore", injected: Any = None
    ) -> Bound:
        """`injected` has the values of the arguments that are fixed by a `Depends`, in their order."""
        known, arguments = self.schema["properties"], {}
        for name, value in sent.items():
            if name in known or (self._is_open and name not in self._hidden):
                arguments[self._original.get(name, name)] = value
            elif strict or not added_by_host(name, sent):
                meant = self._published.get(name) or suggest(name, known.keys() - sent.keys())
                advice = f"Did you mean {meant!r}?" if meant else f"Use {listed(known)}" if known else "Send none"
                raise InvalidArguments([f"{dotted([name])}: unknown name. {advice}"])
        for name, default in self._defaults.items():
            if arguments.get(name) is None and not (name in arguments and self._inner.shape.child(name).takes_null):
                arguments[name] = default
        solved = zip((name for name, each in self._fixed.items() if each.is_injected), injected or (), strict=True)
        fixed = {**self._constants, **{name: _as_json(name, value) for name, value in solved}}
        try:
            values, checked = self._inner.bind({**arguments, **fixed}, strict=strict, unknown=unknown)
        except InvalidArguments as error:
            wrong = [name for name in fixed if re.search(rf"^- {re.escape(dotted([name]))}[:.\[]", str(error), re.M)]
            if not wrong:
                raise InvalidArguments(map(self._for_caller, error.problems)) from None
        else:
            if not (wrong := [name for name in fixed if name not in checked]):  # A repair has left them out.
                return values, checked
        # The caller can do nothing about this, and may not see the value.
        raise TypeError(f"The fixed value of the argument {wrong[0]!r} does not fit its type.")

    def as_published(self, arguments: JsonObject) -> JsonObject:
        return {self._published.get(name, name): value for name, value in arguments.items() if name not in self._fixed}

    def in_published_names(self, text: str) -> str:
        if self._fixed:
            text = self._about_fixed.sub(r"\1A value that this server supplies was refused.", text)
        return self._mention.sub(lambda at: at[1] + self._published[at[2]], text) if self._published else text

    def _for_caller(self, problem: str) -> str:
        """A problem with the arguments as a whole quotes them, and so would show the fixed ones."""
        if self._fixed and problem.startswith(f"{dotted([])}: "):
            problem = problem.partition(" (got {")[0]
            if "}" in problem:  # JSON Schema's own messages quote them too.
                return f"{dotted([])}: they do not fit the input schema together"
        return self.in_published_names(problem)


def as_sent(value: Any) -> Any:
    """The application's value as an argument, in JSON's types. A `SecretStr` is its text, and not Pydantic's mask."""
    return _unmasked(to_jsonable_python(value, by_alias=True), _ANY.dump_python(value, by_alias=True))


def _unmasked(data: Any, original: Any) -> Any:
    if isinstance(original, Secret | SecretStr | SecretBytes):
        return as_sent(original.get_secret_value())
    if isinstance(data, dict) and isinstance(original, dict) and len(data) == len(original):
        pairs = zip(data.items(), original.values(), strict=True)
        return {key: _unmasked(member, original.get(key, same_place)) for (key, member), same_place in pairs}
    if isinstance(data, list) and isinstance(original, list | tuple) and len(data) == len(original):
        return list(map(_unmasked, data, original))
    return data


def _as_json(name: str, value: Any) -> Any:
    try:
        return as_sent(value)
    except ValueError:
        raise TypeError(f"the value for the argument {name!r} is a {type(value).__name__}, which is not JSON") from None
