"""The argument rules of every tool, applied to a JSON Schema in place of type hints."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic_core import ErrorDetails, from_json

from ..._protocol.codec import JsonObject, dump
from ..._schema.argument_errors import as_json
from ..._schema.arguments import Arguments
from ..._schema.json_schema import normalize
from ..._schema.repair import ErrorLocation, Shape
from .schemas import validator_for

_MAX_ERRORS = 100
_LARGE = 100_000  # Bytes of arguments above which only the first error is collected.


class SchemaArguments(Arguments):
    """Repairs values, names unknown keys and words its errors as `Arguments` does. Its value is the whole object."""

    _repairs_scalars = True

    def __init__(self, schema: JsonObject, key: str) -> None:
        self._key = key
        self._text, self._from_url, self._sole_model_name = False, frozenset(), None
        self._model_fields, self.aliases, self.union_cost = set(), {}, None
        self.shape = Shape([schema], schema["$defs"], {})
        self.schema = normalize(schema, "validation")
        try:
            self._validator = validator_for(self.schema)
        except ValueError as error:
            raise ValueError(f"its schema is not valid: {str(error).splitlines()[0][:200]}") from None

    def _bind(self, sent: JsonObject, *arguments: Any, **keywords: Any) -> Any:
        values, ignored = super()._bind(sent, *arguments, **keywords)
        if ignored:  # The caller is told that these were ignored, so the service must not get them.
            values = from_json(dump(values))
            _without_unknown(values[self._key], self.shape)
        return values, ignored

    def _validate(self, sent: JsonObject) -> tuple[dict[str, Any], list[ErrorDetails]]:
        is_large = len(as_json(sent)) > _LARGE
        try:
            self._validator.validate(sent)
        except ValueError as first:
            errors = [first] if is_large else self._validator.iter_errors(sent)
            return {}, list(islice((detail for error in errors for detail in _details(error)), _MAX_ERRORS))
        return {self._key: sent}, []

    def _locate(self, sent: JsonObject, error: ErrorDetails) -> ErrorLocation:
        return ErrorLocation(error["loc"], [], error["type"] == "missing")


def _details(error: Any) -> Iterator[ErrorDetails]:
    path, kind = tuple(error.instance_path), error.kind
    if kind.name == "required":
        yield ErrorDetails(type="missing", loc=(*path, kind.property), msg="", input=None)
        return
    if kind.name == "anyOf":
        # Of the branches of the value's own type, the nearest says best what is wrong.
        fitting = [
            branch
            for branch in kind.context
            if not any(each.kind.name == "type" and tuple(each.instance_path) == path for each in branch)
        ]
        for inner in min(fitting or kind.context[:1], key=len):
            yield from _details(inner)
        return
    yield ErrorDetails(type=kind.name, loc=path, msg=error.message[-300:], input=error.instance)


def _without_unknown(value: Any, shape: Shape) -> None:
    if isinstance(value, list):
        for item in value:
            _without_unknown(item, shape.members)
    elif isinstance(value, dict):
        shape = shape.narrowed(value)
        for key in list(value):
            if shape.closed and key not in shape.accepted:
                del value[key]
            else:
                _without_unknown(value[key], shape.child(key))
