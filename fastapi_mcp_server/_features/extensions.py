"""An application's own `McpExtension`, as a feature."""

from collections.abc import Mapping

from .._call import access
from .._call.call import Call
from .._call.invoke import invoke
from .._call.runtime import Method
from .._call.serve import unknown_method
from .._call.server import Feature, Server
from .._catalog import extension
from .._catalog.declaration import Declaration
from .._protocol.codec import JsonObject
from .._protocol.jsonrpc import Result


class OwnExtension(Feature):
    def __init__(self, server: Server, declared: extension.McpExtension) -> None:
        self.identifier = declared.identifier
        self._server = server
        self._settings = declared.settings
        self._methods = declared._catalog.members["method"]
        declared._catalog.listeners.append(self._changed)

    def methods(self) -> Mapping[str, Method]:
        return {name: Method(_call_method, method.versions) for name, method in self._methods.items()}

    def capabilities(self) -> JsonObject:
        return {"extensions": {self.identifier: self._settings}}

    def _changed(self, declaration: Declaration) -> None:
        if declaration.kind == "method" and self in self._server.features:
            self._server.use(self)


async def _call_method(call: Call) -> Result:
    method: extension.Method | None = call.server.catalog.members["method"].get(call.message.method or "")
    if method is None or not await access.exists(call, method):
        raise unknown_method(call)
    access.require_scopes(call, method)
    sent = call.target.arguments = {key: value for key, value in call.message.params.items() if key != "_meta"}
    return await invoke(call, method, sent, method.result, "advise")
