"""From a route's response to a tool's result."""

from typing import Any

from pydantic_core import from_json

from ..._fastapi.operations import Operation
from ..._protocol.codec import JsonObject, dump
from ..._protocol.shaping import ToolOutput
from ..._schema.json_schema import map_children
from ..._schema.results import InvalidResult, Output, ResponseBody
from .signature import is_json

_UNDECLARED = Output(Any)


class RouteOutput(Output):
    """Publishes the route's response model without validating again. A model's JSON is not always valid input to it."""

    def __init__(self, operation: Operation | None, *, mirror: bool) -> None:
        super().__init__((operation and operation.response_model) or Any, mirror=mirror)
        if self.schema is not None and operation and operation.omits_fields:
            self.schema = _all_optional(self.schema)

    def tool_output(self, value: Any) -> ToolOutput:
        if not isinstance(value, ResponseBody):
            return super().tool_output(value)  # An interceptor's own value.
        if not value.data or not is_json(value.mime_type or ""):
            return _UNDECLARED.tool_output(value)
        try:
            parsed = from_json(value.data, allow_inf_nan=False)
            text = dump(parsed)
        except ValueError:
            raise InvalidResult("the response is not valid JSON") from None
        if self.schema is None and isinstance(parsed, str | None):
            return _UNDECLARED.tool_output(parsed)
        return ToolOutput((), self._structure(text), self._mirror)


def _all_optional(schema: JsonObject) -> JsonObject:
    loose = {key: value for key, value in map_children(schema, _all_optional).items() if key != "required"}
    if "$defs" in schema:
        loose["$defs"] = {name: _all_optional(body) for name, body in schema["$defs"].items()}
    return loose
