"""Where the page is served, and how the endpoint appears in OpenAPI."""

import re
from typing import Annotated
from urllib.parse import urljoin

import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException
from fastapi.openapi.models import PathItem
from fastapi.responses import HTMLResponse
from fastapi.security import APIKeyHeader, HTTPBearer, OAuth2PasswordBearer
from fastapi.testclient import TestClient

from fastapi_mcp_server import McpRouter


def client_for(mcp, prefix="", **app_options):
    app = FastAPI(**app_options)
    app.include_router(mcp, prefix=prefix)
    return TestClient(app)


def files_of(response):
    return [urljoin(str(response.url), path) for path in re.findall(r'(?:src|href)="([^"]+)"', response.text)]


def test_the_page_loads_without_credentials_and_says_nothing_of_the_server():
    def refuse():
        raise HTTPException(401)

    mcp = McpRouter(name="classified", instructions="classified", auth=refuse, dependencies=[Depends(refuse)])
    app = FastAPI(title="classified", dependencies=[Depends(refuse)])
    app.include_router(mcp, dependencies=[Depends(refuse)])
    client = TestClient(app)
    page = client.get("/mcp/docs")
    assert len(files_of(page)) > 1
    for response in (page, *map(client.get, files_of(page))):
        assert response.status_code == 200
        assert "classified" not in response.text
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]
    assert client.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "ping"}).status_code == 401


def test_each_include_describes_its_own_ways_to_sign_in():
    app, mcp = FastAPI(title="Shop"), McpRouter()
    mcp.add_tool(lambda: None, name="noop", dependencies=[Depends(OAuth2PasswordBearer("token"))])
    app.include_router(mcp)
    app.include_router(mcp, prefix="/staff", dependencies=[Depends(OAuth2PasswordBearer("https://id.example/token"))])
    client = TestClient(app, root_path="/proxy")
    for prefix, token_url, connect in [
        ("/proxy", "/proxy/token", "connect-src 'self';"),
        ("/proxy/staff", "https://id.example/token", "connect-src 'self' https://id.example;"),
    ]:
        access = client.get(f"{prefix}/mcp/docs/_mcp/access.json").json()
        assert access["name"] == "Shop"
        assert [scheme["flows"]["password"]["tokenUrl"] for scheme in access["schemes"]] == [token_url]
        assert connect in client.get(f"{prefix}/mcp/docs").headers["content-security-policy"]


def test_an_app_without_openapi_keeps_its_name_from_callers_without_credentials():
    client = client_for(McpRouter(name="classified", docs_url="/try"), openapi_url=None)
    assert client.get("/try/_mcp/access.json").json() == {"name": None, "schemes": [], "protectedResource": None}


def test_an_unchanged_file_is_not_sent_again(app):
    client = TestClient(app)
    url = files_of(client.get("/mcp/docs"))[0]
    assert client.get(url, headers={"if-none-match": client.get(url).headers["etag"]}).status_code == 304
    assert client.get(url, headers={"if-none-match": '"other"'}).status_code == 200


@pytest.mark.parametrize(
    "path", ["/mcp/docs2", "/mcp/docs/guide", "/mcp/docs/_mcp/index.html", "/mcp/docs/_mcp/a/b.js"]
)
def test_other_paths_are_left_to_the_app(app, path):
    app.get("/{rest:path}")(lambda rest: "the app's")
    assert TestClient(app).get(path).json() == "the app's"


@pytest.mark.parametrize(
    ("options", "openapi_url", "status"),
    [
        ({}, None, 404),
        ({}, "", 404),
        ({"docs_url": None}, "/openapi.json", 404),
        ({"docs_url": "/mcp/docs"}, None, 200),
        ({"docs_url": "{path}/docs"}, None, 200),
    ],
)
def test_the_page_is_off_with_openapi_unless_it_was_asked_for(options, openapi_url, status):
    assert client_for(McpRouter(**options), openapi_url=openapi_url).get("/mcp/docs").status_code == status


@pytest.mark.parametrize(
    ("options", "prefix", "address"),
    [
        ({"docs_url": "/"}, "", "/"),
        ({"docs_url": "/"}, "/api", "/api/"),
        ({"docs_url": "/", "prefix": "/api"}, "", "/api"),
        ({"path": "/mcp/", "prefix": "/v1"}, "/api", "/api/v1/mcp/docs"),
        ({"path": "/{tenant}", "docs_url": "/try/{tenant}"}, "", "/try/%22%3E%3Cb%3E"),
    ],
)
def test_the_files_are_found_wherever_the_page_is(options, prefix, address):
    client = client_for(McpRouter(**options), prefix)
    page = client.get(address)
    assert {client.get(url).status_code for url in files_of(page)} == {200}
    assert "<b>" not in page.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"docs_url": "docs"}, "begins with '/'"),
        ({"docs_url": "/mcp/"}, "the endpoint's own path"),
        ({"path": "/{tenant}/mcp", "docs_url": "/try"}, "needs {tenant}"),
    ],
)
def test_a_docs_url_that_cannot_work_is_refused(options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        McpRouter(**options)


def test_the_endpoint_is_one_operation_with_bodies_and_security():
    app = FastAPI(default_response_class=HTMLResponse)
    bearer = Depends(HTTPBearer())
    mcp = McpRouter(auth=lambda token=bearer: None)
    app.include_router(mcp, dependencies=[Depends(APIKeyHeader(name="X-Key"))])
    document = app.openapi()
    assert {path: list(item) for path, item in document["paths"].items()} == {"/mcp": ["post"]}
    operation = document["paths"]["/mcp"]["post"]
    assert operation["security"] == [{"APIKeyHeader": []}, {"HTTPBearer": []}]
    assert set(document["components"]["securitySchemes"]) == {"APIKeyHeader", "HTTPBearer"}
    assert set(operation["responses"]["200"]["content"]) == {"application/json", "text/event-stream"}
    assert "method" in operation["requestBody"]["content"]["application/json"]["schema"]["properties"]


def test_the_example_request_works_as_swagger_ui_sends_it(app, mcp):
    mcp.add_tool(lambda: None, name="noop")
    examples = app.openapi()["paths"]["/mcp"]["post"]["requestBody"]["content"]["application/json"]["examples"]
    reply = TestClient(app).post("/mcp", json=examples["list"]["value"], headers={"accept": "application/json"})
    assert [tool["name"] for tool in reply.json()["result"]["tools"]] == ["noop"]


@pytest.mark.parametrize("swagger", ["/docs", "/internal/api/docs"])
def test_each_include_links_to_its_own_page(mcp, swagger):
    app, outer = FastAPI(docs_url=swagger), APIRouter(prefix="/v2")
    outer.include_router(mcp, prefix="/ai")
    app.include_router(mcp)
    app.include_router(outer)
    paths = app.openapi()["paths"]
    assert list(paths) == ["/mcp", "/v2/ai/mcp"]
    for path, item in paths.items():
        link = re.search(r"\]\((.+)\)", item["post"]["description"])[1]
        assert urljoin(f"/proxy{swagger}", link) == f"/proxy{path}/docs"


def test_without_a_page_there_is_no_link():
    document = client_for(McpRouter(docs_url=None)).get("/openapi.json").json()
    assert "docs" not in document["paths"]["/mcp"]["post"]["description"]


def test_the_document_stays_valid_with_several_routers_and_path_parameters():
    def region_of(region: Annotated[int, "Read by a dependency, so FastAPI declares it."]):
        return region

    app = FastAPI(generate_unique_id_function=lambda route: route.name)
    app.include_router(McpRouter())
    app.include_router(McpRouter(dependencies=[Depends(region_of)]), prefix="/{region}/{tenant}")
    paths = app.openapi()["paths"]
    first, second = (PathItem.model_validate(item).post for item in paths.values())
    assert first.operationId != second.operationId
    assert [(parameter.name, parameter.in_.value) for parameter in second.parameters] == [
        ("region", "path"),
        ("tenant", "path"),
    ]
    assert "`/{region}/{tenant}/mcp/docs`" in second.description


def test_an_app_whose_operation_ids_need_tags_can_include_a_router():
    app = FastAPI(generate_unique_id_function=lambda route: f"{route.tags[0]}-{route.name}")
    app.include_router(McpRouter())
    assert list(app.openapi()["paths"]) == ["/mcp"]
    assert TestClient(app).get("/mcp/docs").status_code == 200
