"""Messages as they are on the wire."""

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def initialize(version="2025-11-25", **params):
    return request("initialize", protocolVersion=version, **params)


PING = request("ping")
COUNT = request("tools/call", name="count", _meta={"progressToken": 1})
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
