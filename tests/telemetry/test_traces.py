import json
import subprocess
import sys

import pytest
from fastapi import Depends, FastAPI, Response
from fastapi.testclient import TestClient
from opentelemetry import baggage, propagate, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from fastapi_mcp_server import McpError, McpRouter, ToolError
from fastapi_mcp_server.tasks import MemoryTaskManager
from fastapi_mcp_server.testing import McpTestClient
from tests.support.servers import ROOT
from tests.support.tasks import task_client, until
from tests.support.versions import needs_fastapi

TRACE, PARENT = 0x0AF7651916CD43DD8448EB211C80319C, 0x00F067AA0BA902B7
META = {"traceparent": f"00-{TRACE:032x}-{PARENT:016x}-01", "tracestate": "vendor=1", "baggage": "team=ops"}


def test_one_trace_runs_from_the_client_through_the_tool_to_an_exposed_route(sdk, era):
    app, mcp = sdk.build()

    @mcp.expose
    @app.get("/tickets/{number}")
    def ticket(number: int) -> str:
        return baggage.get_baggage("team")

    with McpTestClient(app, protocol_version=era) as client:
        assert "ops" in client.call_tool("ticket", {"number": 1}, meta=META).text
    [call], [route] = sdk.spans("tools/call ticket"), sdk.spans("GET /tickets/{number}")
    assert (call.context.trace_id, call.parent.span_id, call.kind) == (TRACE, PARENT, trace.SpanKind.SERVER)
    assert (route.context.trace_id, route.parent.span_id) == (TRACE, call.context.span_id)
    assert call.context.trace_state["vendor"] == "1"
    assert [link.context for link in call.links] == [sdk.spans("POST /mcp")[-1].context]
    assert {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": era,
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "ticket",
        "network.transport": "tcp",
        "network.protocol.name": "http",
    }.items() <= dict(call.attributes).items()


class OtherHeader(TraceContextTextMapPropagator):
    """A format with a header of its own, as B3 and X-Ray have."""

    fields = frozenset({"X-Parent"})

    def inject(self, carrier, context=None, setter=None):
        super().inject(w3c := {}, context)
        carrier["X-Parent"] = w3c["traceparent"]

    def extract(self, carrier, context=None, getter=None):
        return super().extract({"traceparent": carrier.get("x-parent", "")}, context)


def test_an_exposed_routes_span_is_the_calls_child_with_any_propagator(sdk, request):
    usual = propagate.get_global_textmap()
    request.addfinalizer(lambda: propagate.set_global_textmap(usual))
    propagate.set_global_textmap(OtherHeader())
    app, mcp = sdk.build()
    mcp.expose(app.get("/ticket")(lambda: "found"), name="ticket")
    with McpTestClient(app) as client:
        assert "found" in client.call_tool("ticket", headers={"x-parent": META["traceparent"]}).text
    [call], [route] = sdk.spans("tools/call ticket"), sdk.spans("GET /ticket")
    assert (route.context.trace_id, route.parent.span_id) == (TRACE, call.context.span_id)


@pytest.mark.parametrize(
    ("id_", "recorded"), [(7, "7"), ("a-7", "a-7"), ("a" * 129, None), (10**4000, None), ("a\n", None)], ids=range(5)
)
def test_a_request_id_is_recorded_if_it_is_one_short_line(sdk, id_, recorded):
    app, _ = sdk.build()
    with McpTestClient(app, protocol_version="2025-11-25") as client:
        client.http("POST", json.dumps({"jsonrpc": "2.0", "id": id_, "method": "ping"}).encode())
    assert [span.attributes.get("jsonrpc.request.id") for span in sdk.spans("ping")] == [recorded]


def test_the_span_is_current_in_dependencies_threads_and_tasks(sdk):
    app, mcp = sdk.build(tasks=MemoryTaskManager())
    seen = []

    def note():
        seen.append(trace.get_current_span().get_span_context())

    mcp.add_tool(note, name="job", task=True, dependencies=[Depends(note)])
    with task_client(app) as client:
        until(client, client.call_tool("job", meta=META).result["taskId"])
    request, run = sorted(sdk.spans("tools/call job"), key=lambda span: span.start_time)
    assert seen == [request.context, run.context, run.context]
    assert "network.transport" not in run.attributes and run.attributes["fastapi_mcp_server.task_run"] is True
    assert (run.context.trace_id, run.parent.span_id) == (TRACE, request.context.span_id)


@pytest.mark.parametrize("parent", [None, "junk", 7, "00-" + "0" * 32 + "-" + "0" * 16 + "-01", "00-é\n"])
def test_without_valid_context_the_parent_is_the_http_span(sdk, parent):
    app, mcp = sdk.build()
    mcp.add_tool(lambda: "ok", name="job")
    with McpTestClient(app) as client:
        assert client.call_tool("job", meta={"traceparent": parent, "baggage": {}}).text == "ok"
    [call], [http] = sdk.spans("tools/call job"), sdk.spans("POST /mcp")
    assert (call.context.trace_id, call.links) == (http.context.trace_id, ())
    assert call.parent.span_id == http.context.span_id


def test_arguments_results_and_credentials_reach_no_span_metric_or_log(sdk, caplog):
    app, mcp = sdk.build()
    caplog.set_level("DEBUG")

    @mcp.tool
    def job(word: str, fail: bool = False) -> str:
        if fail:
            raise ToolError(word)
        return word

    mcp.add_resource("notes://{word}", lambda word: word, name="note")
    with McpTestClient(app, headers={"authorization": "Bearer hush"}) as client:
        for arguments in ({"word": "hush"}, {"word": "hush", "fail": True}, {"word": ["hush"]}):
            assert "hush" in client.call_tool("job", arguments).text
        client.read_resource("notes://hush")
        client.call_tool("hush")
        client.request("hush")
    spans = [span.to_json() for span in sdk.spans()]
    assert "hush" not in str([spans, sdk.series(), [vars(record) for record in caplog.records]])
    assert [span.attributes.get("error.type") for span in sdk.spans("tools/call job")] == [None, *["tool_error"] * 2]
    assert sdk.spans("resources/read")[0].attributes["mcp.resource.uri"] == "notes://{word}"


@pytest.mark.parametrize("ending", ["result", "crash", "refusal"])
def test_arguments_stay_out_of_an_exposed_routes_span(sdk, ending):
    app, mcp = sdk.build()

    @app.middleware("http")
    async def guard(request, call_next):
        refused = ending == "refusal" and request.method == "GET"
        return Response(status_code=400) if refused else await call_next(request)

    @mcp.expose
    @app.get("/people/{name}")
    def person(name: str, email: str) -> str:
        if ending == "crash":
            raise KeyError
        return "found"

    with McpTestClient(app) as client:
        text = client.call_tool("person", {"name": "hush", "email": "hush"}).text
    assert ("found" in text) == (ending == "result")
    assert "hush" not in str([span.to_json() for span in sdk.spans()])
    assert "/people/{name}" in [span.attributes.get("url.path") for span in sdk.spans()]


def test_an_exposed_routes_span_is_named_as_that_of_a_direct_request_below_a_mount(sdk):
    app, mcp = sdk.build()

    @mcp.expose
    @app.get("/people/{name}")
    def person(name: str) -> str:
        return name

    outer = FastAPI(telemetry={"tracer_provider": sdk.traces})
    outer.mount("/{org}", app)
    assert TestClient(outer).get("/acme/people/ada").json() == "ada"
    with McpTestClient(outer, path="/acme/mcp") as client:
        assert client.call_tool("person", {"name": "ada"}).text == "ada"
    direct, exposed = (span.attributes for span in sdk.spans("GET /{org}/people/{name}"))
    assert direct["http.route"] == exposed["http.route"] == exposed["url.path"] == "/{org}/people/{name}"


def test_the_apps_telemetry_switches_apply(sdk):
    for switch in ({"tracing": False}, {"exclude": lambda scope: True}):
        app = FastAPI(telemetry={"tracer_provider": sdk.traces, **switch})
        app.include_router(McpRouter())
        with McpTestClient(app) as client:
            assert client.list_tools() == []
    assert sdk.spans() == []


def run_python(code):
    return subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=100, check=True
    )


@needs_fastapi("0.142")
@pytest.mark.slow
def test_the_documented_set_up_exports():
    done = run_python(
        "from docs.examples.telemetry import app; from fastapi_mcp_server.testing import McpTestClient\n"
        "with McpTestClient(app) as client: client.call_tool('add', {'a': 1, 'b': 2})"
    )
    assert '"name": "tools/call add"' in done.stdout
    assert '"name": "mcp.server.operation.duration"' in done.stdout
    assert "tools/call add: complete" in done.stderr


@pytest.mark.slow
def test_a_global_provider_is_used_even_if_it_is_set_late():
    done = run_python(
        "from docs.examples.notes import app; from fastapi_mcp_server.testing import McpTestClient\n"
        "from docs.examples.telemetry import metrics as meters, traces\n"
        "from opentelemetry import metrics, trace\n"
        "with McpTestClient(app) as client:\n"
        "    client.discover(); trace.set_tracer_provider(traces); metrics.set_meter_provider(meters)\n"
        "    client.request('prompts/list'); meters.force_flush()"
    )
    assert '"name": "prompts/list"' in done.stdout
    assert '"name": "mcp.server.operation.duration"' in done.stdout
    assert '"name": "fastapi_mcp_server.calls.running"' in done.stdout
    assert "server/discover" not in done.stdout


@pytest.mark.parametrize("code", [-32700, -32600, -32601, -32602, -32002, -32603, 7])
def test_a_callers_mistake_has_a_status_code_and_is_no_error(sdk, code):
    app, mcp = sdk.build()

    @mcp.prompt
    def job() -> str:
        raise McpError(code, "No.")

    with McpTestClient(app, protocol_version="2025-11-25") as client:
        assert client.request("prompts/get", {"name": "job"}).error["code"] == code
    [span] = sdk.spans("prompts/get job")
    assert span.attributes["rpc.status_code"] == span.attributes["rpc.response.status_code"] == str(code)
    is_error = code in (-32603, 7)
    assert ("error.type" in span.attributes, not span.status.is_ok) == (is_error, is_error)
