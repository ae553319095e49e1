"""Arguments that a JSON Schema describes: an OpenAPI operation's, another server's, or a tool's `input_schema=`."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property, reduce
from itertools import islice
from operator import getitem
from typing import Any
from urllib.parse import quote

from pydantic_core import ErrorDetails

from .._extras import import_extra
from .._protocol.codec import JsonObject
from .arguments import Arguments, Bound, InvalidArguments, Unknown, as_json
from .json_schema import map_children
from .repair import ErrorLocation, Path, Shape

_URI, _UNION = "urn:fastapi-mcp-server:arguments", "union"
_MAX_ERRORS = 100
_LARGE = 100_000  # Bytes of arguments above which only the first error is collected.


class SchemaArguments(Arguments):
    """`inner` then reads the parameters of a function or of dependencies from the same arguments.

    With `source`, which is the schema as this package writes them, values are repaired and unknown names refused.
    Without a `validator`, whoever gets the arguments checks them, and may accept more than the schema says.
    """

    _repairs_scalars = True

    def __init__(self, schema: JsonObject, validator: Any, inner: Arguments, source: JsonObject | None = None) -> None:
        self._validator = validator
        self._inner = inner
        self._is_exact = source is None
        self.schema, self.own = schema, inner.own
        self.source = source or inner.source
        self.shape = Shape([source], source["$defs"], {}) if source else inner.shape
        if source:
            self.shape.has_synonyms = False  # Only Pydantic's models have any, and finding that out walks every union.

    def bind(
        self, sent: JsonObject, *, strict: bool = False, unknown: Unknown = "ignore", injected: Any = None
    ) -> Bound:
        if not self._is_exact:
            sent = super().bind(sent, strict=strict, unknown=unknown)[1]
        elif errors := self._validate(sent)[1]:
            raise InvalidArguments(self._explain(sent, error) for error in errors)
        return self._inner.bind(sent, strict=True)[0], sent

    def _validate(self, sent: JsonObject) -> tuple[dict[str, Any], list[ErrorDetails]]:
        is_large = len(as_json(sent)) > _LARGE  # Also refuses infinity, which jsonschema-rs lets past every bound.
        if self._validator is None or self._validator.is_valid(sent):
            return {}, []
        details = list(islice(self._explainer.details(sent, "", (), is_large=is_large), _MAX_ERRORS))
        return {}, details or [ErrorDetails(type="schema", loc=(), msg="they do not fit the input schema", input=sent)]

    @cached_property
    def _explainer(self) -> "_Explainer":
        return _Explainer(self.schema)

    def _locate(self, sent: JsonObject, error: ErrorDetails) -> ErrorLocation:
        return ErrorLocation(error["loc"], [], error["type"] == "missing")


class _Explainer:
    """Says why a value is invalid. jsonschema-rs would collect the errors of every branch of every union, which takes
    time exponential in the value's depth. Here a union only fails, and then its nearest branch alone is entered."""

    def __init__(self, schema: JsonObject) -> None:
        self._library = import_extra("jsonschema_rs", "standard", "input_schema=")
        self._schema = {key: value for key, value in _with_silent_unions(schema).items() if key != "$id"}
        self._registry = self._library.Registry([(_URI, self._schema)])
        self._validators: dict[str, Any] = {}

    def _errors(self, value: Any, pointer: str, is_large: bool) -> list[Any]:
        try:
            if pointer not in self._validators:
                reference = {"$ref": f"{_URI}#{quote(pointer)}"}
                options = {"registry": self._registry, "offline": True, "validate_formats": False}
                self._validators[pointer] = self._library.validator_for(reference, **options)
            if not is_large:
                return list(islice(self._validators[pointer].iter_errors(value), _MAX_ERRORS))
            self._validators[pointer].validate(value)
        except self._library.ValidationError as first:
            # Not compiled: a written schema can refer to a place inside a union, which has moved.
            return [first] if pointer in self._validators else []
        return []

    def details(self, value: Any, pointer: str, start: Path, *, is_large: bool) -> Iterator[ErrorDetails]:
        return self._details(self._errors(value, pointer, is_large), value, start, is_large)

    def _details(self, errors: list[Any], root: Any, start: Path, is_large: bool) -> Iterator[ErrorDetails]:
        while errors:
            error = errors.pop(0)
            path, kind = (*start, *error.instance_path), error.kind
            value = reduce(getitem, error.instance_path, root)
            if kind.name == "required":
                yield ErrorDetails(type="missing", loc=(*path, kind.property), msg="", input=None)
            elif kind.name == "not" and isinstance(kind.schema, dict) and kind.schema.get("$comment") == _UNION:
                ((keyword, branches),) = kind.schema["not"].items()
                steps = (str(step).replace("~", "~0").replace("/", "~1") for step in error.schema_path)
                pointer = f"/{'/'.join(steps)}/not/{keyword}"
                del error, kind  # An error holds a copy of its value, and so would each level of a deep one.
                found = (self._errors(value, f"{pointer}/{index}", is_large) for index in range(len(branches)))
                if nearest := min(found, key=_distance):
                    yield from self._details(nearest, value, path, is_large)
                else:
                    yield ErrorDetails(type=keyword, loc=path, msg="must fit exactly one of its choices", input=value)
            else:
                yield ErrorDetails(type=kind.name, loc=path, msg=error.message[-300:], input=value)


def _distance(errors: list[Any]) -> tuple[bool, bool, int]:
    """A branch of another type is the farthest from a value, and then one with another tag."""
    has_other_type = any(each.kind.name == "type" and not each.instance_path for each in errors)
    has_other_tag = any(each.kind.name in ("enum", "const") and len(each.instance_path) == 1 for each in errors)
    return has_other_type, has_other_tag, len(errors)


def _with_silent_unions(schema: Any) -> Any:
    """Under `not`, a schema is only checked, and gives no errors of its own."""
    if not isinstance(schema, dict):
        return schema
    node = map_children(schema, _with_silent_unions)
    for keyword in node.keys() & {"$defs", "definitions"}:
        node[keyword] = {name: _with_silent_unions(each) for name, each in node[keyword].items()}
    unions = [{"not": {"$comment": _UNION, "not": {key: node.pop(key)}}} for key in ("anyOf", "oneOf") if key in node]
    return {**node, "allOf": [*node.get("allOf", ()), *unions]} if unions else node


def written_arguments(schema: Mapping[str, Any], inner: Arguments) -> SchemaArguments:
    """A tool's `input_schema=`, which is published unchanged and enforced."""
    checker = import_extra("jsonschema_rs", "standard", "input_schema=")
    if not isinstance(schema, Mapping) or schema.get("type") != "object":
        raise ValueError('input_schema must be a mapping with "type": "object" at its root')
    try:
        copy = json.loads(
            json.dumps(schema, allow_nan=False, default=dict)
        )  # What is published stays what is enforced.
        return SchemaArguments(copy, checker.validator_for(copy, offline=True), inner)
    except Exception as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"input_schema is not a valid, self-contained JSON Schema: {reason}") from None
