"""A handler's arguments: one input schema for all its parameters, and the validation of what a client sends."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, starmap
from typing import Any, Literal

from pydantic import ValidationError
from pydantic_core import ErrorDetails, SchemaValidator

from .._fastapi import Function, Parameter
from .._protocol.codec import JsonObject, dump, is_deeper
from .._protocol.errors import ToolError, quote
from .._pydantic import fail_fast_validator, is_plain_data
from .json_schema import ALIASES, PREPROCESSED, SYNONYMS, dereference, normalize, without_null_default
from .parameters import (
    accepted_names,
    build_adapter,
    combine_schemas,
    description_of,
    find_sole_model,
    validating_annotation,
)
from .repair import (
    ErrorLocation,
    Path,
    Shape,
    UnknownKey,
    added_by_host,
    alias_conflict,
    locate,
    nesting_advice,
    repair,
    suggest,
    unknown_keys,
)
from .unions import UnionCost, nested_objects

_MAX_ERRORS = 10_000  # Merely listing the errors of a large, wholly wrong array would take seconds.
_MAX_COLLECTED = 25_000  # About 12 MB of errors. Where there could be more, each list stops at its first.
_MAX_BYTES_BY_DEPTH = 64 * 1024 * 1024  # Size times depth: in a tree, the error at each level copies its subtree.
_LARGE = _MAX_BYTES_BY_DEPTH // 128  # Smaller arguments meet that limit at any depth that a body can have.
_MAX_COPIED = 64 * 1024 * 1024  # Bytes that the errors of one value may take, with their copies of it.
_VALUE_BYTES, _SIZED = 32, (str, list, dict)
_FEW_ERRORS = 8  # With no more, even the largest body is copied in proportion.
_SMALL = 4096  # Bytes. The copies of a smaller value are not counted.
_FEW_VALUES = 100  # Every error of this many values is collected, however wide the schema is.
_MAX_UNKNOWN_KEYS = 256
_MAX_COMPARISONS = 2048  # Each unknown name is compared with each unused field, to find a misspelling.
_MAX_MESSAGE = 1000  # Pydantic lists every choice of an enum.
_MAX_SHOWN = 20
_MANY_UNKNOWN = f"more than {_MAX_UNKNOWN_KEYS} names are unknown"
_CONFLICT = "{}: another name for {!r}, which was sent with a different value"


Bound = tuple[dict[str, Any], JsonObject]
"""The validated values by parameter key, and the arguments as JSON after any repair."""
Unknown = Literal["ignore", "advise", "refuse"]
"""What to do about a name that matches nothing. `"advise"` refuses it only where it is clear what was meant."""


class InvalidArguments(ToolError):
    def __init__(self, problems: Iterable[str]) -> None:
        shown = list(islice(problems, _MAX_SHOWN + 1))
        self.problems = [*shown[:_MAX_SHOWN], "and more"] if len(shown) > _MAX_SHOWN else shown
        super().__init__("\n- ".join(["Invalid arguments:", *self.problems]))


def dotted(path: Iterable[str | int]) -> str:
    """A location for an error message, such as `items[0].name`."""
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in path)
    return text.removeprefix(".") or "arguments"


def listed(names: Iterable[str]) -> str:
    shown = list(islice(names, _MAX_SHOWN + 1))
    return ", ".join(shown[:_MAX_SHOWN]) + (" and more" if len(shown) > _MAX_SHOWN else "")


def as_json(sent: JsonObject) -> bytes:
    try:
        return dump(sent)
    except ValueError:  # 1e999 is valid JSON, and is read as infinity.
        raise InvalidArguments(["a number is too large"]) from None


def _weigh(value: Any, shape: Shape, path: Path) -> int:
    """About how many bytes a copy takes. Raises if Pydantic would make too many: one for each error in JSON, and so
    one for each field that a member of a union lacks, even if another member takes the value."""
    weight = _VALUE_BYTES + (len(value) if type(value) is str else 0)
    for step, member in value.items() if type(value) is dict else enumerate(value) if type(value) is list else ():
        weight += _weigh(member, shape.child(step), (*path, step)) if type(member) in _SIZED else _VALUE_BYTES
    if weight > _SMALL and weight * len(lacking := shape.lacking(value)) > _MAX_COPIED:
        if shape.is_one_object and type(value) is dict:
            raise InvalidArguments(f"{dotted((*path, name))}: missing" for name in lacking)
        raise InvalidArguments([f"{dotted(path)}: too large to be checked against a union without a discriminator"])
    return weight


class Arguments:
    """What a handler takes. It repairs near misses and words the errors; a subclass validates."""

    schema: JsonObject
    """The input schema that is published."""
    source: JsonObject
    """The schema that `shape` reads, which has this package's own keywords."""
    shape: Shape
    aliases: Mapping[str, str] = {}
    """Maps each alias of an argument to the published name."""
    own: Sequence[str] = ()
    """The keys of the values that the runner takes. The others are for dependencies."""
    union_cost: UnionCost | None = None
    is_meant: Callable[[Path, Any], bool] | None = None
    """Whether a null or an empty text at a path says something, so that no repair may leave it out."""
    _text = _repairs_scalars = False
    sole_model_name: str | None = None
    _null_is_default: frozenset[Path] = frozenset()
    """The arguments for which null and leaving them out mean the same."""

    def bind(
        self, sent: JsonObject, *, strict: bool = False, unknown: Unknown = "ignore", injected: Any = None
    ) -> Bound:
        """Validate what a client sent, or raise `InvalidArguments`. With `strict`, nothing is repaired."""
        for alias in filter(sent.__contains__, self.aliases):
            name = self.aliases[alias]
            if sent.get(name, sent[alias]) != sent[alias]:
                raise InvalidArguments([_CONFLICT.format(alias, name)])
            sent = {**sent, name: sent[alias]}
        values, errors = self._validate(sent)
        if errors and (self._text or not strict):
            locations = [self._locate(sent, error) for error in errors]
            repaired = repair(sent, locations, self.shape, text=self._text, scalars=self._repairs_scalars)
            if repaired is not None and (unknown != "refuse" or all(starmap(self._may_drop, repaired.dropped))):
                values, errors = self._validate(sent := repaired.arguments)
        problems = []
        if self.shape.has_synonyms and (conflict := alias_conflict(sent, self.shape)):
            problems.append(_CONFLICT.format(dotted(conflict[1:]), conflict[0]))
        names_matter = unknown == "refuse" or (unknown == "advise" and (errors or strict or self.shape.has_defaults))
        if names_matter and not self.shape.knows(sent):
            problems += self._unknown_names(sent, strict, unknown)
        if errors or problems:
            explained = (self._explain(sent, error) for error in errors[: _MAX_SHOWN * 4])
            raise InvalidArguments(dict.fromkeys([*problems, *explained]))
        return values, sent

    def _may_drop(self, path: Path, value: Any, is_doubtful: bool) -> bool:
        if self.is_meant is not None and self.is_meant(path, value):
            return False
        return not is_doubtful or path in self._null_is_default

    def as_published(self, arguments: JsonObject) -> JsonObject:
        """The arguments that `bind` returned, under the names that callers know, and without the fixed ones."""
        return {
            n: value
            for n, value in arguments.items()
            if n in self.schema.get("properties", ()) or not added_by_host(n, arguments)
        }

    def in_published_names(self, text: str) -> str:
        """An error from whatever got the arguments, with each under the name that callers know."""
        return text

    def _validate(self, sent: JsonObject) -> tuple[dict[str, Any], list[ErrorDetails]]:
        raise NotImplementedError

    def _locate(self, sent: JsonObject, error: ErrorDetails) -> ErrorLocation:
        raise NotImplementedError

    def _explain(self, sent: JsonObject, error: ErrorDetails) -> str:
        path = self._locate(sent, error).path
        if error["type"] != "missing":
            said = error["msg"] if len(error["msg"]) <= _MAX_MESSAGE else f"{error['msg'][:_MAX_MESSAGE]}..."
            return f"{dotted(path)}: {said} (got {quote(error['input'])})"
        return f"{dotted(path)}: missing (expected {self.shape.at(path).expected()})"

    def _unknown_names(self, sent: JsonObject, strict: bool, unknown: Unknown) -> Iterator[str]:
        found, comparisons = unknown_keys(sent, self.shape, _MAX_UNKNOWN_KEYS + 1), 0
        if len(found) > _MAX_UNKNOWN_KEYS:
            yield _MANY_UNKNOWN
        for key in found[:_MAX_UNKNOWN_KEYS]:
            advice = self._advice(sent, key) if comparisons < _MAX_COMPARISONS else None
            comparisons += len(key.unused)
            is_from_host = len(key.path) == 1 and added_by_host(str(key.path[0]), sent)
            if advice or strict or (unknown == "refuse" and not is_from_host):
                advice = advice or (f"Use {listed(sorted(key.unused))}" if key.unused else "Leave it out")
                yield f"{dotted(key.path)}: unknown name. {advice}"

    def _advice(self, sent: JsonObject, unknown: UnknownKey) -> str | None:
        """What to send in place of an unknown name, where it is clear what the caller meant."""
        name = str(unknown.path[-1])
        if meant := suggest(name, unknown.unused):
            return f"Did you mean {meant!r}?"
        if len(unknown.path) > 1:
            return None
        if name == self.sole_model_name and isinstance(sent[name], dict):
            return "Send its fields at the top level"
        return nesting_advice(name, sent, self.shape)


class TypedArguments(Arguments):
    """Arguments that type hints describe. With `text`, they all arrive as strings (prompts and URI variables).

    `handler` is the owner of the runner's own parameters, and `documented` is what its docstring says of each name.
    """

    def __init__(
        self, handler: Function | None, parameters: Sequence[Parameter], documented: Mapping[str, str], *, text: bool
    ) -> None:
        self._text = text
        self.own = [parameter.key for parameter in parameters if parameter.owner == handler]
        hints = {parameter.key: validating_annotation(parameter) for parameter in parameters}
        self._adapter, generated = build_adapter(parameters, hints)
        sole_model = self.sole_model_name = find_sole_model(handler, parameters)
        self._models: dict[str, set[str]] = {
            p.key: set() for p in parameters if p.name == sole_model or p.is_query_model
        }
        """The models whose fields are top-level arguments. Maps a parameter's key to its model's field names."""
        self._required = frozenset(generated.get("required", ()))
        accepted = accepted_names(parameters, self._models, generated)
        self._names = {key: names[0] for key, names in accepted.items()}
        self.aliases = {alias: names[0] for names in accepted.values() for alias in names[1:]}
        self._null_is_default = frozenset(
            (self._names[p.key],) for p in parameters if p.default is None and p.key in self._names
        )
        self._keys_are_names = not self._models and all(key == name for key, name in self._names.items())
        self._sole_key = parameters[0].key if len(parameters) == 1 and self._required & self._models.keys() else None
        cost = UnionCost(generated)
        self.union_cost = cost if cost.is_exponential else None
        self.source = self._merge(parameters, generated, documented)
        self.shape = Shape([self.source], self.source["$defs"], {})
        self.schema = normalize(self.source, "validation")

    def _merge(
        self, parameters: Sequence[Parameter], generated: JsonObject, documented: Mapping[str, str]
    ) -> JsonObject:
        """One schema for the handler and its dependencies. Parameters with the same name share one argument."""
        definitions = generated.get("$defs", {})
        merged: JsonObject = {"type": "object", "properties": {}, "$defs": definitions, ALIASES: [*self.aliases]}
        required: dict[str, None] = {}
        for parameter in parameters:
            declared = generated["properties"].get(parameter.key)
            if declared is None:
                continue  # SkipJsonSchema.
            if parameter.key in self._models:
                model = dereference(without_null_default(declared), definitions)
                properties, needed = model.get("properties", {}), model.get("required", [])
                needed = needed if parameter.key in self._required else []
                self._models[parameter.key].update(properties, model.get(ALIASES, ()))
                merged.update({key: [*merged.get(key, ()), *model.get(key, ())] for key in (ALIASES, SYNONYMS)})
                merged.update({key: model[key] for key in ("additionalProperties", PREPROCESSED) if key in model})
            else:
                name = self._names[parameter.key]
                if "description" not in declared and (text := description_of(parameter)):
                    declared = {**declared, "description": text}
                properties, needed = {name: declared}, [name] * (parameter.key in self._required)
            for name, schema in properties.items():
                merged["properties"][name] = combine_schemas(
                    merged["properties"].get(name), schema, definitions, parameter
                )
            required.update(dict.fromkeys(needed))
        # The handler's docstring can also describe a model's fields and a dependency's parameters.
        for name, text in documented.items():
            if name in merged["properties"]:
                merged["properties"][name] = {"description": text, **merged["properties"][name]}
        for name in required:
            merged["properties"][name] = {k: v for k, v in merged["properties"][name].items() if k != "default"}
        return {**merged, "required": list(required)} if required else merged

    def _validate(self, sent: JsonObject) -> tuple[dict[str, Any], list[ErrorDetails]]:
        given, sent = sent, sent if self._keys_are_names else self._by_key(sent)
        text = as_json(sent)
        depth = max(_MAX_BYTES_BY_DEPTH // len(text), 4)
        if len(text) > _LARGE and self.shape.is_recursive and is_deeper(sent, depth):
            raise InvalidArguments([f"at {len(text)} bytes, they can nest {depth} levels at most"])
        if self.union_cost is not None and self.union_cost.is_too_high(sent):
            raise InvalidArguments(["they nest too deeply to be checked against their recursive union. Nest them less"])
        has_many = (count := text.count(b",")) > _FEW_VALUES and count > _MAX_COLLECTED // max(5, self._most_errors)
        is_suspect = has_many and self._forbids_extras and not self.shape.knows(given)
        if is_suspect and len(unknown_keys(given, self.shape, _MAX_UNKNOWN_KEYS + 1)) > _MAX_UNKNOWN_KEYS:
            raise InvalidArguments([_MANY_UNKNOWN])  # Each member of a union would report each of them.
        validator = self._fail_fast_validator if has_many else self._adapter.validator
        if len(text) > _LARGE and self._is_plain_data:
            # Parsing the text again would make a second copy of every value. Errors still come from the text, below.
            del text
            with suppress(ValidationError):
                return validator.validate_python(sent), []
            text = as_json(sent)
        weight = len(text) + count * _VALUE_BYTES
        if weight > _SMALL and self._most_errors > _FEW_ERRORS and weight * self._most_errors > _MAX_COPIED:
            _weigh(given, self.shape, ())
        try:
            # As JSON, so that strict models take the JSON forms of dates, UUIDs and enums.
            return validator.validate_json(text), []
        except ValidationError as error:
            if error.error_count() > _MAX_ERRORS:
                raise InvalidArguments([f"{error.error_count()} values do not fit the input schema"]) from None
            return {}, error.errors(include_url=False, include_context=False)

    def _by_key(self, sent: JsonObject) -> JsonObject:
        """Each parameter's input. A model gets its fields, and unknown keys so that its `extra` setting applies."""
        if self._sole_key is not None and self._models[self._sole_key].issuperset(sent):
            return {self._sole_key: sent}
        given = {key: sent[name] for key, name in self._names.items() if name in sent}
        known, takes_any = self.shape.accepted, not self.shape.closed or self.shape.is_preprocessed
        for key, fields in self._models.items():
            if key in self._required or not fields.isdisjoint(sent):
                given[key] = {
                    name: value
                    for name, value in sent.items()
                    if name in fields or (name not in known and (takes_any or not added_by_host(name, sent)))
                }
        return given

    @cached_property
    def _fail_fast_validator(self) -> SchemaValidator:
        return fail_fast_validator(self._adapter)

    @cached_property
    def _most_errors(self) -> int:
        return UnionCost(self.source).most_errors()

    @cached_property
    def _forbids_extras(self) -> bool:
        return any(node.get("additionalProperties") is False for node in nested_objects(self.source))

    @cached_property
    def _is_plain_data(self) -> bool:
        return is_plain_data(self._adapter)

    def _locate(self, sent: JsonObject, error: ErrorDetails) -> ErrorLocation:
        key, *rest = error["loc"] or ("",)
        location = [self._names[key], *rest] if isinstance(key, str) and key in self._names else rest
        return locate(sent, self.shape, location, missing=error["type"] == "missing")
