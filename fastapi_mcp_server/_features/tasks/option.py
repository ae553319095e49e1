"""Checks a tool's `task=` option. A router without `tasks=` imports only this module of the feature."""

from ..._call.call import Call
from ..._call.feature import Feature, Invocation
from ..._call.server import MountedEndpoint, Server
from ..._catalog.declarations import Declaration, Tool
from ..._protocol.client import missing_capabilities

IDENTIFIER = "io.modelcontextprotocol/tasks"
CAPABILITY = f"extensions.{IDENTIFIER}"


class TaskOption(Feature):
    in_use = False

    def __init__(self, server: Server) -> None:
        self._server = server

    def changed(self, declaration: Declaration) -> None:
        if isinstance(declaration, Tool) and declaration.task and not self.in_use:
            self._server.use(self)

    def check(self, endpoint: MountedEndpoint) -> None:
        has_store = any(feature.identifier == IDENTIFIER for feature in self._server.active)
        for tool in self._server.catalog.members["tool"].values():
            if tool.task and not has_store:
                raise ValueError(f'Tool {tool.name!r} has task=, which needs McpRouter(tasks="sqlite:///tasks.db").')

    async def before_slot(self, call: Call, invocation: Invocation) -> None:
        is_required = isinstance(invocation.handler, Tool) and invocation.handler.task == "required"
        if is_required and call.delivery.task_id is None and not takes_tasks(call):
            raise missing_capabilities([CAPABILITY], call.message.version)


def takes_tasks(call: Call) -> bool:
    return call.message.stateless and call.supports(CAPABILITY)
