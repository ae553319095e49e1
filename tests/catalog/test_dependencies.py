from dataclasses import dataclass, field
from typing import Annotated

import pytest
from fastapi import BackgroundTasks, Body, Cookie, Depends, FastAPI, Header, Path, Query, Request, Response, Security
from fastapi.security import APIKeyQuery, HTTPBearer, SecurityScopes
from pydantic import BaseModel, ConfigDict, Field

from fastapi_mcp_server import Cancelation, McpContext, McpRouter, Progress
from fastapi_mcp_server.testing import McpTestClient
from tests.support.schemas import failure, listed, properties


def paging(limit: Annotated[int, Field(le=50)] = 20, offset: int = 0):
    """Args:
    offset: Rows to skip.
    """
    return [limit, offset]


def get_ticket(ticket_id: int):
    return f"ticket {ticket_id}"


def first_text(reply):
    """Without the note on ignored arguments."""
    return reply.result["content"][0]["text"]


def get_user():
    return "real"


class Filters(BaseModel):
    text: str = ""


class TestPlainParameters:
    def test_they_are_arguments(self, mcp, client):
        @mcp.tool
        def tool(text: str, page: Annotated[list, Depends(paging)]) -> list:
            return [text, *page]

        assert properties(client) == {
            "text": {"type": "string"},
            "limit": {"type": "integer", "maximum": 50, "default": 20},
            "offset": {"type": "integer", "default": 0, "description": "Rows to skip."},
        }
        assert client.call_tool("tool", {"text": "a", "limit": None, "offset": 3}).structured["result"] == ["a", 20, 3]
        assert "- limit: " in failure(client.call_tool("tool", {"text": "a", "limit": 51}))

    def test_one_name_is_one_argument_at_any_depth(self, mcp, client):
        def outer(ticket_id: int, ticket: Annotated[str, Depends(get_ticket)]):
            return f"{ticket_id} {ticket}"

        @mcp.tool(dependencies=[Depends(get_ticket)])
        def tool(ticket_id: int, text: Annotated[str, Depends(outer)]) -> str:
            return f"{ticket_id} {text}"

        assert list(properties(client)) == ["ticket_id"]
        assert first_text(client.call_tool("tool", {"ticket_id": 7})) == "7 7 ticket 7"
        assert "unknown name" in failure(client.call_tool("tool", {"ticket_id": 7, "ticket_id#1": 8}))
        assert failure(client.call_tool("tool")).count("ticket_id") == 1

    def test_one_that_any_function_requires_is_required(self, mcp, client):
        @mcp.tool(dependencies=[Depends(get_ticket)])
        def tool(ticket_id: int | None = None): ...

        assert properties(client) == {"ticket_id": {"type": "integer"}}
        assert listed(client)["inputSchema"]["required"] == ["ticket_id"]

    def test_the_stricter_of_two_bounds_is_published(self, mcp, client):
        @mcp.tool(dependencies=[Depends(paging)])
        def tool(limit: Annotated[int, Field(ge=1, le=100)] = 20): ...

        assert properties(client)["limit"] == {"type": "integer", "minimum": 1, "maximum": 50, "default": 20}

    def test_a_guard_sees_the_value_that_the_handler_gets(self, mcp, client):
        seen = []

        def guard(folders: str | list[str]):
            seen.append(folders)

        @mcp.tool(dependencies=[Depends(guard)])
        def tool(folders: list[str]):
            seen.append(folders)

        client.call_tool("tool", {"folders": '["a"]'})
        assert seen == [["a"], ["a"]]

    def test_they_stand_beside_a_sole_models_fields(self, mcp, client):
        def shouted(text: str = ""):
            return text.upper()

        @mcp.tool
        def tool(filters: Filters, page: Annotated[list, Depends(paging)], loud: Annotated[str, Depends(shouted)]):
            return [filters.text, loud, *page]

        assert list(properties(client)) == ["text", "limit", "offset"]
        assert client.call_tool("tool", {"text": "a", "limit": 1}).structured["result"] == ["a", "A", 1, 0]

    def test_a_class_contributes_those_of_its_constructor(self, mcp, client):
        @dataclass
        class Search:
            text: str
            tags: list[str] = field(default_factory=list)

        @mcp.tool
        def tool(search: Annotated[Search, Depends()]) -> str:
            return f"{search.text} {search.tags}"

        assert listed(client)["inputSchema"]["required"] == ["text"]
        assert client.call_tool("tool", {"text": "a"}).text == "a []"

    def test_a_body_parameter_is_one_too(self, mcp, client):
        def note(text: Annotated[str, Body(max_length=3)]):
            return text

        mcp.add_tool(lambda text=Depends(note): text, name="tool")
        assert properties(client) == {"text": {"type": "string", "maxLength": 3}}
        assert client.call_tool("tool", {"text": "a"}).text == "a"

    def test_the_url_cannot_set_them(self, mcp, app):
        mcp.add_tool(lambda page=Depends(paging): page, name="tool")
        with McpTestClient(app, path="/mcp?limit=1") as client:
            assert client.call_tool("tool").structured == {"result": [20, 0]}

    def test_invalid_ones_run_no_dependency_of_the_handler(self, mcp, client):
        ran = []
        mcp.add_tool(lambda: None, name="tool", dependencies=[Depends(lambda: ran.append(1)), Depends(get_ticket)])
        assert client.call_tool("tool", {"ticket_id": "x"}).is_error
        assert not ran


def from_request(
    user: Annotated[str, Depends(get_user)],
    admin: Annotated[str, Security(get_user, scopes=["admin"])],
    key: Annotated[str, Security(APIKeyQuery(name="key"))],
    role: Annotated[str, Header()],
    session: Annotated[str, Cookie()],
    region: Annotated[str, Query(include_in_schema=False)],
    tenant: str,
    request: Request,
    unsent_header: str = Header("real"),
    unsent_query: str = Query("real", include_in_schema=False),
):
    return [user, admin, key, role, session, region, tenant, request.path_params["tenant"], unsent_header, unsent_query]


def through_a_dependency(values: Annotated[list, Depends(from_request)]):
    return values


def with_keywords(values: Annotated[list, Depends(from_request)], tenant: str, role: str = Header(), **rest):
    return [*values[2:], tenant, role]


NAMES = ["user", "admin", "key", "role", "session", "region", "tenant", "request", "unsent_header", "unsent_query"]
SENT = dict.fromkeys([*NAMES, "values"], "sent")


class TestInjectedValues:
    @pytest.fixture
    def app(self, mcp):
        app = FastAPI()
        app.include_router(mcp, prefix="/t/{tenant}")
        return app

    @pytest.fixture
    def client(self, app, era):
        headers = {"role": "real", "cookie": "session=real", "authorization": "Bearer real"}
        path = "/t/real/mcp?region=real&key=real"
        with McpTestClient(app, path=path, headers=headers, protocol_version=era) as client:
            yield client

    @pytest.mark.parametrize("function", [from_request, through_a_dependency])
    @pytest.mark.parametrize("overridden", [False, True])
    def test_they_are_in_no_schema_and_no_argument_sets_them(self, mcp, app, client, function, overridden):
        if overridden:
            app.dependency_overrides[get_user] = lambda role=Header(): role
        mcp.add_tool(function, name="tool")
        assert properties(client) == {}
        assert client.call_tool("tool").structured == {"result": ["real"] * 10}
        assert "- region: " in failure(client.call_tool("tool", SENT))

    def test_a_written_schema_does_not_let_them_in(self, mcp, client):
        mcp.add_tool(with_keywords, name="tool", input_schema={"type": "object"})
        assert client.call_tool("tool", SENT).structured == {"result": ["real"] * 10}

    def test_a_model_that_allows_extras_does_not_let_them_in(self, mcp, client):
        class Open(BaseModel):
            model_config = ConfigDict(extra="allow")

        @mcp.tool
        def tool(anything: Open, values: Annotated[list, Depends(from_request)]):
            return values

        assert client.call_tool("tool", SENT).structured == {"result": ["real"] * 10}

    def test_prompts_and_completers_keep_them_apart_too(self, mcp, client):
        @mcp.prompt(completions={"topic": from_request})
        def prompt(topic: str, tenant: str, values: Annotated[list, Depends(from_request)]) -> str:
            return " ".join({tenant, *values})

        assert [argument["name"] for argument in client.list_prompts()[0]["arguments"]] == ["topic"]
        assert client.get_prompt("prompt", {**SENT, "topic": "a"}).text == "real"
        assert set(client.complete("topic", prompt="prompt", context=SENT).result["completion"]["values"]) == {"real"}

    def test_a_resources_query_does_not_reach_them(self, mcp, client):
        @mcp.resource("rows://all{?page}")
        def rows(values: Annotated[list, Depends(from_request)], page: int = 0) -> str:
            return " ".join(set(values))

        assert client.read_resource("rows://all?region=sent&tenant=sent&key=sent").text == "real"

    def test_an_argument_can_share_a_name_with_one(self, mcp, client):
        @mcp.tool
        def tool(region: str, role: str, values: Annotated[list, Depends(from_request)]):
            return [region, role, *set(values)]

        assert client.call_tool("tool", {"region": "sent", "role": "sent"}).structured == {
            "result": ["sent", "sent", "real"]
        }

    def test_a_path_value_is_converted_and_can_be_aliased(self, mcp, client):
        @mcp.tool
        def tool(name: Annotated[str, Path(alias="tenant")]) -> str:
            return name

        assert properties(client) == {}
        assert "unknown name" in failure(client.call_tool("tool", {"name": "sent", "tenant": "sent"}))
        assert first_text(client.call_tool("tool")) == "real"

    def test_fastapis_and_the_calls_own_objects_are_no_arguments(self, mcp, client):
        @mcp.tool
        def tool(
            response: Response,
            tasks: BackgroundTasks,
            scopes: SecurityScopes,
            context: McpContext,
            progress: Progress,
            cancelation: Cancelation,
            token=Security(HTTPBearer()),  # noqa: B008
        ) -> str:
            return token.credentials

        assert properties(client) == {}
        assert "unknown name" in failure(client.call_tool("tool", {"token": "sent", "context": "sent"}))
        assert first_text(client.call_tool("tool")) == "real"

    def test_a_missing_header_is_not_supplied_by_an_argument(self, mcp, client):
        mcp.add_tool(from_request, name="tool")
        assert "header.role" in failure(client.call_tool("tool", headers={"role": None}))


class TestOverrides:
    def test_one_keeps_the_schema_and_gets_the_argument(self, mcp, app, client):
        mcp.add_tool(lambda ticket=Depends(get_ticket): ticket, name="tool")
        before = listed(client)

        def fake(ticket_id: int):
            return f"fake {ticket_id}"

        app.dependency_overrides[get_ticket] = fake
        assert listed(client) == before
        assert client.call_tool("tool", {"ticket_id": 7}).text == "fake 7"
        app.dependency_overrides.clear()
        assert client.call_tool("tool", {"ticket_id": 7}).text == "ticket 7"

    def test_one_for_an_endpoint_guard_still_reads_only_the_request(self, mcp):
        app = FastAPI(dependencies=[Depends(get_user)])
        app.include_router(mcp)
        app.dependency_overrides[get_user] = lambda name="real": name
        mcp.add_tool(lambda user=Depends(get_user): user, name="tool")
        with McpTestClient(app) as client:
            assert properties(client) == {}
            assert "unknown name" in failure(client.call_tool("tool", {"name": "sent"}))
            assert first_text(client.call_tool("tool")) == "real"


@pytest.mark.parametrize("place", ["app", "include", "router", "auth"])
@pytest.mark.parametrize("use_cache", [True, False])
def test_an_argument_never_replaces_an_endpoint_guards_query_parameter(place, use_cache):
    seen = []

    def guard(account: str):
        seen.append(account)
        return account

    def at(here):
        return [Depends(guard)] if place == here else []

    mcp = McpRouter(dependencies=at("router"), auth=guard if place == "auth" else None)
    app = FastAPI(dependencies=at("app"))
    app.include_router(mcp, dependencies=at("include"))

    @mcp.tool
    def tool(account: str, checked: Annotated[str, Depends(guard, use_cache=use_cache)]) -> str:
        return f"{account} {checked}"

    @mcp.tool
    def bare(checked: Annotated[str, Depends(guard, use_cache=use_cache)]) -> str:
        return checked

    with McpTestClient(app, path="/mcp?account=real") as client:
        assert properties(client, "bare") == {}
        assert first_text(client.call_tool("tool", {"account": "sent"})) == "sent real"
        assert "unknown name" in failure(client.call_tool("bare", {"account": "sent"}))
        assert first_text(client.call_tool("bare")) == "real"
    with McpTestClient(app) as client:
        assert client.call_tool("tool", {"account": "sent"}).status_code == 422
    assert set(seen) == {"real"}
