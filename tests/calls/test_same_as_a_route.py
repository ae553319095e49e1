"""Whatever the shape of a dependency tree, a call runs it exactly as a route does."""

import asyncio
import inspect
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pytest
from fastapi import Depends, FastAPI, Header, Request, params
from fastapi.exceptions import DependencyScopeError
from fastapi.security import APIKeyHeader, SecurityScopes
from hypothesis import example, given, reject, settings
from hypothesis import strategies as st
from starlette.testclient import TestClient

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.versions import needs_fastapi

HEADERS = {"key": "k", "tenant": "t", "x-case": "hyphen", "x_case": "underscore"}
EXTRAS = {
    "request": {"annotation": Request},
    "scopes": {"annotation": SecurityScopes},
    "tenant": {"annotation": str, "default": Header()},
    "absent": {"annotation": str | None, "default": Header(None)},
    "renamed": {"annotation": str, "default": Header(alias="Tenant")},
    "x_case": {"annotation": str, "default": Header("default")},
    "plain": {"annotation": int, "default": 0},
    "key": {"default": Depends(APIKeyHeader(name="key"))},
}

edges = st.lists(
    st.tuples(
        st.integers(0, 5),
        st.sampled_from([None, None, [], ["a"], ["b", "a"], ["b", "b"]]),
        st.sampled_from([True] * 5 + [False]),
        st.sampled_from([None] * 3 + ["request", "function"]),
    ),
    max_size=3,
)
kinds = st.sampled_from(["async"] * 4 + ["object", "partial", "def", "yield", "yield", "def yield"])
extras = st.sets(st.sampled_from(["scopes", *EXTRAS]), max_size=2)
nodes = st.tuples(kinds, edges, extras)
overrides = st.one_of(st.just({}), st.dictionaries(st.integers(0, 5), nodes, max_size=2))
faults = st.one_of(st.none(), st.tuples(st.sampled_from([*range(6), "handler"]), st.sampled_from(["run", "teardown"])))


def markers(functions, chosen):
    """Each edge leads to an earlier function, so there is no cycle."""
    made = []
    for index, scopes, use_cache, scope in chosen if functions else ():
        function = functions[index % len(functions)]
        if scopes is None:
            made.append(Depends(function, use_cache=use_cache, scope=scope))
        else:
            made.append(params.Security(function, scopes=scopes, use_cache=use_cache, scope=scope))
    return made


def make(name, kind, children, extra, log, fault):
    def run(request=None, scopes=None, **values):
        # FastAPI repeats a scope in the list or not, depending on whether the app has any override at all.
        granted = scopes and list(dict.fromkeys(scopes.scopes))
        written = request and request.scope.get("written")
        log.append((name, request and request.headers["key"], written, granted, values))
        if request:
            request.scope["written"] = name
        if fault == (name, "run"):
            raise LookupError(name)
        return len(log)

    @contextmanager
    def teardown():
        try:
            yield
        except Exception as error:
            log.append((name, "rolled back", repr(error)))
            raise
        log.append((name, "closed"))
        if fault == (name, "teardown"):
            raise LookupError(name)

    async def coroutine(**values):
        return run(**values)

    async def generator(**values):
        value = run(**values)
        with teardown():
            yield value

    def blocking_generator(**values):
        value = run(**values)
        with teardown():
            yield value

    class Object:
        async def __call__(self, **values):
            return run(**values)

    functions = {"async": coroutine, "object": Object(), "partial": partial(coroutine), "def": run}
    function = {**functions, "yield": generator, "def yield": blocking_generator}[kind]
    declared = {f"child{n}": {"default": marker} for n, marker in enumerate(children)} | {k: EXTRAS[k] for k in extra}
    parameters = [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, **rest) for key, rest in declared.items()]
    function.__signature__ = inspect.Signature(parameters)
    return function


def edge(index, scopes=None, scope=None):
    return index, scopes, True, scope


PLAIN = ("async", [], set())


@settings(max_examples=150, deadline=None)
@given(st.lists(nodes, min_size=2, max_size=6), edges, edges, extras, overrides, faults)
@example([("async", [], {"key"}), ("async", [edge(0)], set())], [edge(1, ["a"])], [edge(0)], set(), {}, None)
@example(  # The original reads a security scheme, and its override does not.
    [("async", [], {"key"}), ("async", [edge(0)], set())], [], [edge(1, ["r"]), edge(1, ["w"])], set(), {0: PLAIN}, None
)
@example(  # The override takes SecurityScopes, and the original does not.
    [PLAIN, ("async", [edge(0)], set())],
    [],
    [edge(1, ["r"]), edge(1, ["w"])],
    set(),
    {0: ("async", [], {"scopes"})},
    None,
)
@example([("yield", [], set()), PLAIN], [], [edge(0), edge(0, scope="request")], set(), {0: PLAIN}, None)
def test_any_tree_runs_as_on_a_route(tree, at_endpoint, at_handler, extra, replaced, fault):
    """The same calls with the same values, the same teardown with the same exceptions, and the same ASGI scope."""
    log, functions = [], []
    for number, (kind, chosen, own) in enumerate(tree):
        functions.append(make(number, kind, markers(functions, chosen), sorted(own), log, fault))
    handler = make("handler", "async", markers(functions, at_handler), sorted(extra), log, fault)
    try:
        app = FastAPI(dependencies=markers(functions, at_endpoint))
        app.get("/route")(handler)
    except DependencyScopeError:
        reject()
    for number, (kind, chosen, own) in replaced.items():
        if number < len(functions):
            override = make(f"override {number}", kind, markers(functions[:number], chosen), sorted(own), log, fault)
            app.dependency_overrides[functions[number]] = override

    async def observed(scope, receive, send):
        try:
            await app(scope, receive, send)
        finally:
            log.append(("outside", scope.get("written")))

    try:
        failed = TestClient(observed, headers=HEADERS).get("/route", params={"plain": 7}).status_code != 200
    except LookupError:
        failed = True
    except DependencyScopeError:
        reject()
    expected = list(log)
    mcp = McpRouter(docs_url=None)
    mcp.add_tool(handler, name="tool")
    app.include_router(mcp)
    with McpTestClient(observed, path="/mcp?plain=7", headers=HEADERS) as client:
        for arguments in ({"plain": 7}, {}):  # Not every tree has that argument.
            log.clear()
            reply = client.call_tool("tool", arguments)
            if b"unknown name" not in reply.body:
                break
    assert log[:-1] == expected  # The last entry is the end of the lifespan.
    assert (reply.status_code != 200 or reply.is_error) == failed


async def new_list():
    return []


def new_list_in_thread():
    return []


async def new_list_with_teardown():
    yield []


@dataclass
class Unhashable:
    async def __call__(self):
        return []


@pytest.mark.parametrize(
    "override", [new_list, new_list_with_teardown, new_list_in_thread, partial(new_list), Unhashable()]
)
def test_an_override_is_cached_as_its_original(mcp, app, override):
    async def source(): ...

    async def target(): ...

    @app.get("/route")
    @mcp.tool
    async def compare(a=Depends(source), b=Depends(target), c=Depends(source)) -> list:
        return [a, a is b, a is c]

    app.dependency_overrides.update({source: override, target: override})
    with McpTestClient(app) as client:
        assert client.call_tool("compare").structured["result"] == TestClient(app).get("/route").json()
        assert client.call_tool("compare").structured["result"] == [[], False, True]


class AwaitedClass(type):
    async def __call__(cls):
        return "awaited"


class Made(metaclass=AwaitedClass): ...


def test_a_class_is_never_awaited(mcp, app):
    @app.get("/route")
    @mcp.tool
    async def kind(value=Depends(Made)) -> str:
        if inspect.iscoroutine(value):
            value.close()
        return type(value).__name__

    with McpTestClient(app) as client:
        assert client.call_tool("kind").text == TestClient(app).get("/route").json()


@needs_fastapi("0.166")
def test_a_plain_async_lifespan_dependency_runs_once(mcp, app):
    @mcp.tool
    async def visit(seen=Depends(new_list, scope="lifespan")) -> int:
        seen.append(None)
        return len(seen)

    with McpTestClient(app) as client:
        assert [client.call_tool("visit").structured["result"] for _ in range(2)] == [1, 2]


@needs_fastapi("0.163")
@pytest.mark.anyio
async def test_max_concurrency_holds_for_a_plain_async_dependency(mcp, app):
    events = []

    async def scarce():
        events.append("in")
        for _ in range(20):
            await asyncio.sleep(0)
        events.append("out")

    mcp.add_tool(new_list, dependencies=[Depends(scarce, max_concurrency=1)])
    async with AsyncMcpTestClient(app) as client:
        await asyncio.gather(*(client.call_tool("new_list") for _ in range(3)))
    assert events == ["in", "out"] * 3
