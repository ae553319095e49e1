"""Arguments that a JSON Schema describes: an OpenAPI operation's, another server's, or a tool's `input_schema=`."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from pydantic_core import ErrorDetails

from .._extras import import_extra
from .._protocol.codec import JsonObject
from .arguments import Arguments, Bound, InvalidArguments, Unknown, as_json
from .repair import ErrorLocation, Shape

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
        try:
            if self._validator is not None:
                self._validator.validate(sent)
        except ValueError as first:
            errors = [first] if is_large else self._validator.iter_errors(sent)
            return {}, list(islice((detail for error in errors for detail in _details(error)), _MAX_ERRORS))
        return {}, []

    def _locate(self, sent: JsonObject, error: ErrorDetails) -> ErrorLocation:
        return ErrorLocation(error["loc"], [], error["type"] == "missing")


def _details(error: Any) -> Iterator[ErrorDetails]:
    path, kind = tuple(error.instance_path), error.kind
    if kind.name == "required":
        yield ErrorDetails(type="missing", loc=(*path, kind.property), msg="", input=None)
    elif kind.name == "anyOf":
        # Of the branches of the value's own type, the nearest says best what is wrong.
        fitting = [
            branch
            for branch in kind.context
            if not any(each.kind.name == "type" and tuple(each.instance_path) == path for each in branch)
        ]
        for inner in min(fitting or kind.context[:1], key=len):
            yield from _details(inner)
    else:
        yield ErrorDetails(type=kind.name, loc=path, msg=error.message[-300:], input=error.instance)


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
