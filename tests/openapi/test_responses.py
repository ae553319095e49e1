"""What a response says in its headers reaches the model, from a service and from an exposed route alike."""

import json

import pytest
from fastapi import FastAPI, Response
from fastapi.responses import RedirectResponse

from fastapi_mcp_server import McpRouter, Tools
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of
from tests.support.servers import serve_in_thread

LINK = '</a.css>; rel=preload, </seeds?after=a,b>; title="b"; rel="next last"'
PAGES = {"next": "/seeds?after=a,b", "last": "/seeds?after=a,b"}


def shop():
    app = FastAPI()

    @app.get("/seeds", operation_id="seeds")
    async def seeds(response: Response, count: int = 1):
        response.headers["link"] = LINK
        return [{"name": "dill", "price": 2}] * count

    @app.get("/list", operation_id="listing")
    async def listing():
        return Response("dill", media_type="text/plain", headers={"link": LINK})

    @app.post("/seeds", operation_id="sow", status_code=201)
    async def sow():
        return Response(status_code=201, headers={"location": "/seeds/7"})

    @app.get("/log", operation_id="log", responses={302: {"description": "Where it is"}})
    async def log(status: int = 302):
        return RedirectResponse("https://files.example/log?ticket=5", status)

    @app.post("/order", operation_id="order", status_code=302)
    async def order():
        return RedirectResponse("/orders/1", 302)

    return app


@pytest.fixture(scope="module", params=["routes", "openapi"])
def client(request):
    mcp = McpRouter()

    @mcp.tool
    async def count_seeds(tools: Tools) -> int:
        return len(await tools.call("seeds", {"count": 3}))

    if request.param == "routes":
        mcp.expose_routes(where=lambda route: True)
        (app := shop()).include_router(mcp)
        with McpTestClient(app) as client:
            yield client
        return
    with serve_in_thread(shop()) as url:
        mcp.expose_openapi(shop().openapi(), base_url=url, where=lambda route: True)
        with McpTestClient(app_of(mcp)) as client:
            yield client


def test_links_are_in_the_data_and_in_its_text(client):
    reply = client.call_tool("seeds")
    assert reply.structured == json.loads(reply.text) == {"_http": PAGES, "result": [{"name": "dill", "price": 2}]}
    assert client.call_tool("sow").structured == {"_http": {"location": "/seeds/7"}}
    assert "after=a,b" in client.call_tool("listing").text


def test_the_notice_of_a_large_page_has_its_links(client):
    text = client.call_tool("seeds", {"count": 2000}).text
    assert "read_result" in text and '"next":"/seeds?after=a,b"' in text


def test_chosen_fields_keep_the_links():
    mcp = McpRouter(tool_search=True)
    mcp.expose_routes(where=lambda route: True)
    (app := shop()).include_router(mcp)
    with McpTestClient(app) as client:
        reply = client.call_tool("call_read_only_tool", {"name": "seeds", "fields": ["name"]})
    assert reply.structured == {"_http": PAGES, "result": [{"name": "dill"}]}


def test_a_tool_that_calls_the_route_still_gets_its_list(client):
    assert client.call_tool("count_seeds").structured == {"result": 3}


def test_only_a_declared_redirect_is_a_success(client):
    assert client.call_tool("log").structured == {"status": 302, "location": "https://files.example/log?ticket=5"}
    assert client.call_tool("order").structured == {"status": "done", "location": "/orders/1"}
    assert client.call_tool("log", {"status": 307}).is_error
