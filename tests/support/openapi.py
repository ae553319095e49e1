from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of

TEXT, NUMBER, FILE = {"type": "string"}, {"type": "integer"}, {"type": "string", "format": "binary"}
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def fields(*required, **properties):
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def parameter(name, place, schema=TEXT, **more):
    return {"name": name, "in": place, "schema": schema, **more}


def document(path="/a", method="post", *, version="3.1.0", schemas=None, root=None, **operation):
    """A document with the one operation `op`."""
    paths = {path: {method: {"operationId": "op", **operation}}}
    return {"openapi": version, "paths": paths, "components": {"schemas": schemas or {}}, **(root or {})}


def posting(schema, kind="application/json", *, encoding=None, others=None, **options):
    content = {kind: {"schema": schema, "encoding": encoding or {}}, **(others or {})}
    return document(requestBody={"required": True, "content": content}, **options)


def exposed(source, url, **options):
    mcp = McpRouter()
    left_out = mcp.expose_openapi(source, base_url=url, where=lambda route: True, **options)
    client = McpTestClient(app_of(mcp))
    client.left_out = left_out
    return client


def send(source, service, arguments, **options):
    """The request that a call makes, or the text of its refusal."""
    service.seen.clear()
    with exposed(source, service.url, **options) as client:
        assert not client.left_out
        reply = client.call_tool("op", arguments)
    return service.seen[0] if service.seen else reply.text


def input_schema(source, **options):
    with exposed(source, "http://127.0.0.1:1", **options) as client:
        assert not client.left_out
        return client.list_tools()[0]["inputSchema"]
