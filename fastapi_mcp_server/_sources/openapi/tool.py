"""A tool that stands for an operation."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json
from starlette.requests import Request
from starlette.responses import Response

from ..._call.call import SCOPE_KEY
from ..._catalog.declarations import Tool
from ..._catalog.handler import Plan
from ..._fastapi import GraphContext, name_of
from ..._protocol.shaping import ToolOutput
from ..._schema.results import InvalidResult, ResponseBody
from ..routes.output import RouteOutput
from .arguments import SchemaArguments
from .operations import Operation
from .schemas import validator_for
from .service import Service

_MISFIT = "The request was carried out, but the response does not fit the service's OpenAPI document. It follows."


class _ServiceOutput(RouteOutput):
    def __init__(self, operation: Operation, *, mirror: bool) -> None:
        super().__init__(None, mirror=mirror)
        if operation.output.get("type") in ("object", "array"):
            self.publish(operation.output)
        self._fits = validator_for(self.schema) if self.schema else None

    def tool_output(self, value: Any) -> ToolOutput:
        if not isinstance(value, ResponseBody):
            return super().tool_output(value)
        try:
            output = super().tool_output(value)
            if self._fits is None or (output.structured and self._fits.is_valid(from_json(output.structured))):
                return output
        except InvalidResult:
            pass
        # Hosts refuse a success that breaks the output schema, and the model would then not learn what happened.
        text = value.data if isinstance(value.data, str) else f"({len(value.data)} bytes of {value.mime_type})"
        return ToolOutput([_MISFIT, text or "(empty)"], is_error=True)


class OperationTool(Tool):
    def __init__(self, service: Service, operation: Operation, options: Mapping[str, Any], scopes: frozenset[str]):
        async def run(request: Request, arguments: Any) -> Response:
            return await service.call(request.scope[SCOPE_KEY], operation, arguments)

        for option in options.keys() & {"input_schema", "response_model"}:
            raise TypeError(f"{option}= does not apply, because the document gives the schemas")
        self.operation = operation
        self.route = f"{operation.method} {operation.path}"
        self._scopes = scopes
        self._arguments: SchemaArguments | None = None
        super().__init__(run, options)

    def _declare(self) -> None:
        super()._declare()
        self.output = _ServiceOutput(self.operation, mirror=self.options.get("text_mirror", True))

    def _make_plan(self, context: GraphContext) -> Plan:
        plan = super()._make_plan(context)
        for item in (item for item in plan.graph.parameters if item.owner != self.function):
            raise TypeError(f"parameter {item.name!r} of {name_of(item.owner)} is not an argument of the operation")
        plan.arguments = self._arguments = self._arguments or SchemaArguments(self.operation.schema, plan.own[0][1])
        plan.graph.scopes |= self._scopes
        return plan
