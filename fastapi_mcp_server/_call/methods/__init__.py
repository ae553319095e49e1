"""The methods that every server has."""

from collections.abc import Mapping

from ..._protocol.versions import HANDSHAKE, STATELESS
from ..runtime import Method
from ..server import Feature
from ..sessions import end_session
from ..tools import call_tool
from . import completion, handshake, lists, resources


class CoreMethods(Feature):
    def methods(self) -> Mapping[str, Method]:
        return {
            "server/discover": Method(handshake.discover, STATELESS),
            "initialize": Method(handshake.initialize, HANDSHAKE),
            "ping": Method(handshake.ping, HANDSHAKE),
            "logging/setLevel": Method(handshake.set_level, HANDSHAKE),
            "tools/list": Method(lists.list_tools),
            "tools/call": Method(call_tool),
            "prompts/list": Method(lists.list_prompts),
            "prompts/get": Method(resources.get_prompt),
            "resources/list": Method(lists.list_resources),
            "resources/templates/list": Method(lists.list_templates),
            "resources/read": Method(resources.read_resource),
            "completion/complete": Method(completion.complete),
            "DELETE": Method(end_session, frozenset()),
        }
