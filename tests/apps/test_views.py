import pytest
from fastapi.responses import FileResponse

from docs.examples import apps as example
from fastapi_mcp_server import EmbeddedResource, McpContext, McpGroup
from fastapi_mcp_server.testing import McpTestClient

APPS, TYPE = "io.modelcontextprotocol/ui", "text/html;profile=mcp-app"
PAGE = "<!doctype html><title>Café</title>"


def page() -> str:
    return PAGE


def test_the_examples_tool_points_to_its_view(era):
    with McpTestClient(example.app, protocol_version=era) as client:
        uri = client.list_tools()[0]["_meta"]["ui"]["resourceUri"]
        assert client.read_resource(uri).result["contents"] == [
            {"uri": uri, "mimeType": TYPE, "text": example.PAGE, "_meta": {"ui": {"prefersBorder": True}}}
        ]
        assert "pips" in client.call_tool("roll").text


def test_the_capability_follows_the_views(mcp, app):
    with McpTestClient(app) as client:
        mcp.view("ui://a/b")(page)
        assert client.discover().result["capabilities"] == {"resources": {}, "extensions": {APPS: {}}}
        mcp.remove_resource("ui://a/b")
        assert client.discover().result["capabilities"] == {}


def test_a_groups_view_publishes_its_settings_in_the_list_and_the_read(mcp, app, tmp_path):
    (tmp_path / "page.html").write_text(PAGE, encoding="utf-8")
    group = McpGroup()
    group.view(
        "ui://a/b",
        connect_domains=["wss://example.com:8443", "http://localhost:3000/"],
        resource_domains=["https://*.example.com"],
        frame_domains=[],
        base_uri_domains=["https://example.com"],
        permissions=["camera", "clipboard_write"],
        domain="a.example.com",
        border=False,
        meta={"ui": {"preferredDisplayMode": "pip"}},
    )(lambda: FileResponse(tmp_path / "page.html"))
    group.add_tool(page, app="ui://a/b", visibility=["app"], meta={"ui": {"entrypoints": []}, "other": 1})
    mcp.include(group, prefix="group_")
    views = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": [TYPE]}}}
    with McpTestClient(app, capabilities=views) as client:
        (tool,), (entry,) = client.list_tools(), client.list_resources()
        (content,) = client.read_resource("ui://a/b").result["contents"]
    assert tool["_meta"] == {"ui": {"resourceUri": "ui://a/b", "visibility": ["app"], "entrypoints": []}, "other": 1}
    assert (content["text"], content["mimeType"], entry["mimeType"]) == (PAGE, TYPE, TYPE)
    assert entry["_meta"] == content["_meta"]
    assert content["_meta"]["ui"] == {
        "csp": {
            "connectDomains": ["wss://example.com:8443", "http://localhost:3000"],
            "resourceDomains": ["https://*.example.com"],
            "frameDomains": [],
            "baseUriDomains": ["https://example.com"],
        },
        "permissions": {"camera": {}, "clipboardWrite": {}},
        "domain": "a.example.com",
        "prefersBorder": False,
        "preferredDisplayMode": "pip",
    }


@pytest.mark.parametrize(
    "origin",
    ["example.com", "*", "https://*", "https://a.com/x", "https://a.com; script-src *", "https://a.com\n", "data:"],
)
def test_only_origins_enter_the_policy(mcp, origin):
    with pytest.raises(ValueError, match="connect_domains= must be an origin"):
        mcp.view("ui://a/b", connect_domains=[origin])(page)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda mcp: mcp.view("https://a/b"), "must begin with 'ui://'"),
        (lambda mcp: mcp.view("ui://a", connect_domains="https://a.com"), "takes a list"),
        (lambda mcp: mcp.view("ui://a", permissions=["usb"]), "not 'usb'"),
        (lambda mcp: mcp.view("ui://a", domain="a b"), "host name"),
        (lambda mcp: mcp.view("ui://a", border="yes"), "True or False"),
        (lambda mcp: mcp.view("ui://a", border=True, meta={"ui": {"prefersBorder": False}}), "Keep one"),
        (lambda mcp: mcp.view("ui://a", frame_domains=[], meta={"ui": {"csp": {"frameDomains": []}}}), "csp.frameD"),
        (lambda mcp: mcp.tool(app="chart"), "URI of a view"),
        (lambda mcp: mcp.tool(visibility=[]), "or both"),
        (lambda mcp: mcp.tool(visibility=["user"]), "not 'user'"),
        (lambda mcp: mcp.tool(meta={"ui": {"csp": {}}}), "from the view"),
    ],
)
def test_a_mistake_raises_at_the_declaration(mcp, declare, words):
    with pytest.raises((TypeError, ValueError), match=f"'page'.*{words}"):
        declare(mcp)(page)


def test_further_keys_join_the_options_at_any_depth(mcp, app):
    further = {"csp": {"wasmUnsafeEval": True}, "permissions": {"usb": {}}}
    mcp.view("ui://a", connect_domains=["https://example.com"], permissions=["camera"], meta={"ui": further})(page)
    with McpTestClient(app) as client:
        assert client.read_resource("ui://a").result["contents"][0]["_meta"]["ui"] == {
            "csp": {"connectDomains": ["https://example.com"], "wasmUnsafeEval": True},
            "permissions": {"camera": {}, "usb": {}},
        }


def test_a_views_contents_have_the_uri_that_was_read(mcp, app):
    mcp.view("ui://a")(lambda: EmbeddedResource("file:///page.html", PAGE))
    with McpTestClient(app) as client:
        assert client.read_resource("ui://a").result["contents"] == [{"uri": "ui://a", "mimeType": TYPE, "text": PAGE}]


def test_a_view_cannot_return_data(mcp, app):
    mcp.view("ui://a")(lambda: {"html": PAGE})
    with McpTestClient(app) as client:
        assert "one HTML document" in client.read_resource("ui://a").error["message"]


@pytest.mark.parametrize("uri", ["ui://missing", "ui://plain"])
def test_a_tool_without_its_view_stops_the_start(mcp, app, uri):
    mcp.add_resource("ui://plain", page)
    mcp.expose(app.get("/page")(page), app=uri)
    with pytest.raises(ValueError, match=r"Tool 'page' has app=.*no such view"), McpTestClient(app):
        pass


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"mimeTypes": [TYPE]}, True), ({"mimeTypes": ["text/html"]}, False), ({"mimeTypes": TYPE}, False), (7, False)],
)
def test_a_handler_can_tell_whether_the_client_shows_views(mcp, app, era, settings, expected):
    @mcp.tool
    def shows(context: McpContext) -> bool:
        return context.shows_views

    with McpTestClient(app, protocol_version=era, capabilities={"extensions": {APPS: settings}}) as client:
        assert client.call_tool("shows").structured == {"result": expected}
