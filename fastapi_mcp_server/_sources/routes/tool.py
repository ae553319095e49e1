"""A tool that stands for a route."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ..._call.call import SCOPE_KEY
from ..._catalog.declarations import Tool
from ..._catalog.handler import Plan
from ..._fastapi import Function, GraphContext
from ..._fastapi.operations import Operation
from ..._schema.docstrings import describe
from .encoding import build_request
from .output import RouteOutput
from .signature import parameters_of, sent_values
from .subrequest import SubRequest

_REQUEST = "mcp__request"
_SAFE = {"read_only": True}
_HINTS = {
    "GET": _SAFE,
    "HEAD": _SAFE,
    "OPTIONS": _SAFE,
    "QUERY": _SAFE,
    "PUT": {"read_only": False, "idempotent": True},
    "DELETE": {"read_only": False, "destructive": True, "idempotent": True},
}


def hints_for(method: str) -> Mapping[str, bool]:
    return _HINTS.get(method, {"read_only": False})


class ExposedTool(Tool):
    """An ordinary tool, whose function sends its arguments to the route of the app that was called."""

    solves_its_own = True

    def __init__(
        self,
        operation: Operation,
        locate: Callable[[Any], Operation],
        options: Mapping[str, Any],
        markers: set[Function],
    ) -> None:
        self.operation = operation
        self.route = f"{operation.method} {operation.path}"
        self._markers = markers

        async def run(**keywords: Any) -> Response:
            request: Request = keywords[_REQUEST]
            call, here = request.scope[SCOPE_KEY], locate(request.app)
            scope, body = build_request(call, here, sent_values(here, keywords))
            return await SubRequest(call, here, body).run(request.app, scope)

        injected = inspect.Parameter(_REQUEST, inspect.Parameter.KEYWORD_ONLY, annotation=Request)
        run.__signature__ = inspect.Signature([*parameters_of(operation), injected])  # type: ignore[attr-defined]
        run.__name__, run.__doc__ = options["name"], operation.description
        defaults = {
            **hints_for(operation.method),
            "title": operation.summary,
            "description": describe(run, [item.name for item in operation.inputs])[0] or operation.summary,
        }
        super().__init__(run, {**defaults, **options, "tags": options.get("tags") or operation.tags})

    def _declare(self) -> None:
        super()._declare()
        mirror = self.options.get("text_mirror", True)
        if "response_model" not in self.options:
            self.output = RouteOutput(self.operation, mirror=mirror)
        elif self.options["response_model"] is None:
            self.output = RouteOutput(replace(self.operation, response_model=None), mirror=mirror)

    def _make_plan(self, context: GraphContext) -> Plan:
        plan = super()._make_plan(context)
        # The route solves its own dependencies, but lists, capabilities and start-up checks go by them too.
        plan.graph.scopes |= self.operation.scopes
        plan.graph.calls |= self._markers
        return plan

    def agrees_with(self, other: "ExposedTool") -> bool:
        def published(tool: ExposedTool) -> Any:
            inputs = [(item.place, item.name) for item in tool.operation.inputs]
            return inputs, tool.input_schema(tool.base), tool.output.schema, tool.base.graph.scopes

        return bool(published(self) == published(other))
