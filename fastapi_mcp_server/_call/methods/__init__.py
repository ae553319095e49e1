"""The methods that every server has."""

from collections.abc import Mapping

from ..._protocol.versions import HANDSHAKE, STATELESS
from ..feature import Feature, Method, MethodFunction
from ..sessions import end_session
from . import completion, handlers, handshake, lists


class CoreMethods(Feature):
    def methods(self) -> Mapping[str, Method]:
        return {
            "server/discover": Method(handshake.discover, STATELESS),
            "initialize": Method(handshake.initialize, HANDSHAKE),
            "ping": Method(handshake.ping, HANDSHAKE),
            "logging/setLevel": Method(handshake.set_level, HANDSHAKE),
            "tools/list": Method(lists.list_tools),
            "tools/call": Method(handlers.call_tool),
            "prompts/list": Method(lists.list_prompts),
            "prompts/get": Method(handlers.get_prompt),
            "resources/list": Method(lists.list_resources),
            "resources/templates/list": Method(lists.list_templates),
            "resources/read": Method(handlers.read_resource),
            "completion/complete": Method(completion.complete),
        }

    def http_methods(self) -> Mapping[str, MethodFunction]:
        return {"DELETE": end_session}
