"""Without `auth=`, only a handler's own dependencies stand between a stranger and its suggestions."""

from typing import Annotated, Literal

import pytest
from fastapi import Depends, FastAPI, Header, HTTPException, Request, Security
from fastapi.security import APIKeyHeader, SecurityScopes

from fastapi_mcp_server.testing import McpTestClient

Key = Annotated[str, Depends(APIKeyHeader(name="key"))]


def get_user(key: Key, needed: SecurityScopes) -> str:
    if key != "admin" and (key != "ann" or needed.scopes):
        raise HTTPException(403, "Not you.")
    return key


def check_header(key: Annotated[str, Header()]) -> None:
    if key != "admin":
        raise HTTPException(403, "Not you.")


def get_project(project: str, user: Annotated[str, Depends(get_user)]) -> str:
    if project == "secret" and user != "admin":
        raise HTTPException(403, "Not yours.")
    return project


def ask(client, key, argument, given=None, target="prompt"):
    client.headers["key"] = key
    reply = client.complete(argument, context=given, **{"template" if ":" in target else "prompt": target})
    return reply.error["message"] if reply.error else reply.result["completion"]["values"]


def check_request(request: Request) -> None:
    check_header(request.headers["key"])


@pytest.mark.parametrize(
    "guard", [Depends(get_user), Security(get_user, scopes=["read"]), Depends(check_header), Depends(check_request)]
)
@pytest.mark.parametrize("target", ["prompt", "notes://{topic}"])
def test_a_security_parameter_guards_suggestions(mcp, client, guard, target):
    @mcp.prompt
    @mcp.resource("notes://{topic}")
    def prompt(topic: Literal["tea"], user: Annotated[str, guard]) -> str: ...

    assert ask(client, "admin", "topic", target=target) == ["tea"]
    assert ask(client, "eve", "topic", target=target) == "Not you."


def test_a_stranger_without_credentials_is_asked_to_log_in(mcp, client):
    @mcp.prompt
    def prompt(topic: Literal["tea"], user: str = Depends(get_user)): ...

    assert client.complete("topic", prompt="prompt").status_code == 401


def test_other_parameters_are_not_solved_for_each_keystroke(mcp, client):
    solved = []

    @mcp.prompt
    def prompt(topic: Literal["tea"], quota: Annotated[None, Depends(lambda: solved.append(1))]): ...

    assert ask(client, "eve", "topic") == ["tea"]
    assert solved == []


def test_a_guard_checks_the_arguments_that_the_completer_takes(mcp, client):
    @mcp.prompt(completions={"project": ["open"], "file": lambda project: [f"{project}.txt"]})
    def prompt(file: str, found: Annotated[str, Depends(get_project)]): ...

    assert ask(client, "ann", "file", {"project": "open"}) == ["open.txt"]
    assert ask(client, "ann", "file", {"project": "secret"}) == "Not yours."
    assert ask(client, "ann", "project") == ["open"]
    assert ask(client, "eve", "project") == "Not you."


def test_the_guards_inside_one_that_cannot_run_keep_its_scopes(mcp, client):
    @mcp.prompt(completions={"project": ["open"]})
    def prompt(found: Annotated[str, Security(get_project, scopes=["read"])]): ...

    assert ask(client, "admin", "project") == ["open"]
    assert ask(client, "ann", "project") == "Not you."


def test_a_scheme_that_checks_nothing_does_not_stand_in_for_its_guard(mcp, client):
    def check(project: str, key: Key): ...

    @mcp.prompt(completions={"project": ["open"]})
    def prompt(checked: Annotated[None, Depends(check)]): ...

    assert ask(client, "eve", "project") == []


def test_a_guard_reads_the_endpoints_path_and_can_be_overridden(mcp):
    @mcp.prompt
    def prompt(topic: Literal["tea"], found: Annotated[str, Depends(get_project)]): ...

    app = FastAPI()
    app.include_router(mcp, prefix="/{project}")
    with McpTestClient(app, path="/secret/mcp") as client:
        assert ask(client, "ann", "topic", {"project": "open"}) == "Not yours."
        app.dependency_overrides[get_user] = lambda: "admin"
        assert ask(client, "ann", "topic") == ["tea"]


class NamedKey(APIKeyHeader):
    """Reads a key and checks nothing, as its base class does."""


@pytest.mark.parametrize("kind", [APIKeyHeader, NamedKey])
def test_a_scheme_alone_never_stands_in_for_the_guard_around_it(mcp, app, kind):
    def member(project: str, key: Annotated[str, Depends(kind(name="key"))]) -> None:
        raise HTTPException(403, "Not yours.")

    @mcp.prompt(completions={"project": lambda: ["secret"]})
    def prompt(checked: Annotated[None, Depends(member)]) -> str: ...

    with McpTestClient(app) as client:
        assert ask(client, "junk", "project") != ["secret"]


@pytest.mark.parametrize(("marker", "kind"), [(Depends, Key), (Security, Key), (Depends, Annotated[str, Header()])])
def test_a_session_that_takes_the_request_does_not_stand_in_for_a_guard(mcp, client, marker, kind):
    def get_db(request: Request) -> None: ...

    def member(project: str, key: kind, db: Annotated[None, Depends(get_db)]) -> None:
        raise HTTPException(403, "Not yours.")

    @mcp.prompt(completions={"project": ["secret"]})
    def prompt(checked: Annotated[None, marker(member)]) -> str: ...

    assert ask(client, "junk", "project") == []
