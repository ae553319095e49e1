"""`stdio`, line by line."""

import json
import os
import signal
import subprocess

import pytest

from tests.support.cli import COMMAND, TIMEOUT
from tests.support.servers import ROOT
from tests.support.tasks import poll
from tests.support.versions import needs_fastapi

MODERN = "2026-07-28"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


def test_every_revision_is_served_with_the_lifespans_state(desk, version):
    assert desk.begin(version).call("echo", text="a\u2028b\u0085c\nd") == "hello a\u2028b\u0085c\nd"


def test_nothing_but_protocol_reaches_stdout_and_nothing_else_reads_stdin(desk):
    assert desk.begin(MODERN).call("shout") == "''"
    for noise in ("import", "import descriptor", "print", "original", "thread", "child ''"):
        assert f"noise: {noise}\n" in desk.stderr


def test_a_forked_child_does_not_hold_the_hosts_pipes(launch, tmp_path):
    os.mkfifo(pipe := tmp_path / "release")
    host = launch("tests.cli.desk:app").begin(MODERN)
    host.start(1, "fork", pipe=str(pipe))
    assert "result" in host.next()
    try:
        assert host.close() == []
    finally:
        pipe.write_bytes(b"")


def test_a_task_is_followed_to_its_end(launch):
    host = launch("tests.cli.desk:jobs").begin(MODERN)
    host.start(1, "job")
    task_id = host.next()["result"]["taskId"]

    def get():
        host.request(2, "tasks/get", taskId=task_id)
        return host.next()["result"]

    assert "done" in poll(get, lambda task: task["status"] != "working")["result"]["content"][0]["text"]


def test_a_canceled_call_learns_why_and_says_no_more(desk, era):
    desk.begin(era).start(7, "wait", key=era)
    assert desk.next()["method"] == "notifications/progress"
    desk.notify("notifications/cancelled", requestId="7")
    assert desk.call("echo", text="still") == "hello still"
    desk.notify("notifications/cancelled", requestId=7, reason="enough")
    assert desk.call("ending", key=era) == "canceled: enough"


def test_a_cancel_that_overtakes_its_call_still_ends_it(launch, era):
    host = launch("tests.cli.desk:app", "--grace", "3000").begin(era)
    host.start(1, "wait", key="early")
    host.notify("notifications/cancelled", requestId=1)
    assert [message for message in host.close() if "id" in message] == []


def test_canceling_a_call_withdraws_its_question(desk):
    desk.begin("2025-11-25").start(1, "greet")
    question = desk.next()
    assert question["method"] == "elicitation/create"
    desk.notify("notifications/cancelled", requestId=1)
    assert desk.next()["params"] == {"requestId": question["id"]}


def test_mirrored_arguments_need_no_headers(desk):
    assert desk.begin(MODERN).call("locate", region=" Zürich\n", floor=3.0) == " Zürich\n 3"
    desk.start(1, "locate", region=["north"])
    assert desk.next()["error"]["code"] == -32602
    desk.request(2, "resources/read", uri="notes://é")
    assert desk.next()["result"]["contents"][0]["text"] == "é"


def test_subscriptions_share_the_channel_and_are_canceled_one_by_one(desk):
    desk.begin(MODERN)
    for name in "ab":
        desk.request(name, "subscriptions/listen", notifications={"resourceSubscriptions": ["notes://x"]})
        assert desk.next()["params"]["_meta"][SUBSCRIPTION] == name
    for expected in (["a", "b"], ["b"]):
        desk.start(1, "touch", name="x")
        messages = [desk.next() for _ in range(len(expected) + 1)]
        assert sorted(m["params"]["_meta"][SUBSCRIPTION] for m in messages if "method" in m) == expected
        desk.notify("notifications/cancelled", requestId=expected[0])
    assert desk.call("echo", text="quiet") == "hello quiet"


def test_a_session_hears_of_changes_after_its_stream_has_expired(launch):
    host = launch("tests.cli.desk:tenants", "--path", "/brief").begin("2025-11-25")
    host.request(1, "resources/subscribe", uri="notes://x")
    assert host.next()["result"] == {}
    host.start(2, "touch_soon", name="x")
    assert host.next()["id"] == 2
    assert host.next() == {
        "jsonrpc": "2.0",
        "method": "notifications/resources/updated",
        "params": {"uri": "notes://x"},
    }


def test_a_batch_gets_one_line(desk):
    desk.begin("2025-03-26").write([{"jsonrpc": "2.0", "id": id_, "method": "ping"} for id_ in (1, 2)])
    assert [reply["id"] for reply in desk.next()] == [1, 2]


@pytest.mark.parametrize(
    ("line", "id_", "code"),
    [
        (b"{not json", None, -32700),
        (b"\xff\xfe", None, -32700),
        (b"[]", None, -32600),
        (b'{"jsonrpc":"1.0","id":4,"method":"ping"}', 4, -32600),
        (b'{"jsonrpc":"2.0","id":4,"method":"nothing"}', 4, -32601),
        (b'{"jsonrpc":"2.0","id":4,"method":"ping","params":{"x":"%b"}}' % (b"x" * 300_000), 4, -32600),
        (b'{"method":"ping","params":{"id":1,"x":"%b"},"jsonrpc":"2.0","id":"z"}' % (b"x" * 300_000), "z", -32600),
        (b"x" * 300_000, None, -32600),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_line_gets_an_error_and_the_next_is_served(desk, line, id_, code):
    desk.begin("2025-11-25").write(b"\r\n\n" + line + b"\r\n")
    reply = desk.next()
    assert (reply["id"], reply["error"]["code"]) == (id_, code)
    assert desk.call("echo", text="again") == "hello again"


def test_an_unknown_revision_is_told_the_known_ones(desk):
    desk.request(1, "server/discover", _meta={"io.modelcontextprotocol/protocolVersion": "2099-01-01"})
    assert MODERN in desk.next()["error"]["data"]["supported"]


def test_headers_come_from_options_and_the_environment(launch):
    env = {"MCP_TOKEN": "sesame", "MCP_HEADER_X_API_KEY": "k", "MCP_HEADER_X_TEAM": "red"}
    options = ["--path", "/acme/v1/mcp?a=1", "-H", "X-Team: blue", "--base-url", "https://desk.example"]
    host = launch("tests.cli.desk:tenants", *options, env=env).begin(MODERN)
    assert host.call("whereami") == "acme https://desk.example/acme/v1/mcp?a=1 k blue"


def test_an_http_refusal_is_an_error_for_a_request_and_a_log_line_for_a_notification(launch):
    host = launch("tests.cli.desk:tenants", "--path", "/acme/v1/mcp", "--grace", "60")
    host.request(1, "initialize", protocolVersion="2025-11-25")
    host.notify("notifications/initialized")
    error = {"code": 401, "message": "Who goes there?", "data": {"wwwAuthenticate": "Bearer"}}
    assert host.close() == [{"jsonrpc": "2.0", "id": 1, "error": error}]
    assert "Who goes there?" in host.stderr


def test_a_crash_in_middleware_is_an_error_without_its_details(launch):
    host = launch("tests.cli.desk:crashing")
    host.request(1, "ping")
    assert host.next()["error"] == {"code": 500, "message": "Internal Server Error"}
    assert host.close() == []
    assert "secret detail" in host.stderr


def test_requests_in_flight_are_bounded(launch):
    host = launch("tests.cli.desk:tenants", "--path", "/small")
    for id_ in (1, 2, 3):
        host.request(id_, "ping")
    reply = host.next()
    assert (reply["id"], reply["error"]["code"]) == (3, 503)


@pytest.mark.parametrize("ending", ["eof", "sigterm"])
def test_it_ends_calls_subscriptions_and_the_lifespan(launch, ending):
    host = launch("tests.cli.desk:app", "--grace", "0.1" if ending == "eof" else "3000").begin(MODERN)
    host.request("s", "subscriptions/listen", notifications={"toolsListChanged": True})
    host.start("w", "wait", key="wait")
    assert all("method" in host.next() for _ in range(2))
    host.process.stdin.close() if ending == "eof" else host.process.send_signal(signal.SIGTERM)
    messages = host.rest()
    assert {m["id"]: "result" in m for m in messages if m.get("id") == "s"} == {"s": True}
    assert [m["params"] for m in messages if m.get("method") == "notifications/cancelled"] == [{"requestId": "s"}]
    assert host.stderr.endswith("wait ended: shutdown\nlifespan ended\n")


def test_a_file_of_requests_is_answered_to_its_last_line(command, tmp_path):
    start = {"method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
    call = {"method": "tools/call", "params": {"name": "echo", "arguments": {"text": "file"}}}
    lines = [json.dumps({"jsonrpc": "2.0", "id": id_, **message}) for id_, message in enumerate([start, call])]
    (tmp_path / "requests").write_text("\n".join(lines))
    with (tmp_path / "requests").open() as requests:
        result = command("stdio", "tests.cli.desk:app", "--grace", "60", stdin=requests)
    assert [json.loads(line)["id"] for line in result.stdout.splitlines()] == [0, 1]


def test_it_ends_when_nobody_reads_its_output():
    reading, writing = os.pipe()
    os.close(reading)
    pipes = {"stdin": subprocess.PIPE, "stdout": writing, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "stdio", "tests.cli.desk:app"], cwd=ROOT, **pipes) as process:
        os.close(writing)
        process.stdin.write(b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n')
        process.stdin.flush()
        assert process.wait(TIMEOUT) == 0
        assert process.stderr.read().endswith(b"lifespan ended\n")


@needs_fastapi("0.142")
def test_spans_say_that_the_transport_is_a_pipe(launch):
    host = launch("docs.examples.telemetry:app").begin(MODERN)
    assert "3" in host.call("add", a=1, b=2)
    assert host.close() == []
    assert '"network.transport": "pipe"' in host.stderr and '"network.transport": "tcp"' not in host.stderr


def test_a_call_that_a_shutdown_ends_is_counted_as_canceled_and_not_as_refused(launch, tmp_path):
    (tmp_path / "held.py").write_text(
        "import asyncio\n"
        "from docs.examples.telemetry import app, mcp\n"
        "from fastapi_mcp_server import Progress\n"
        "@mcp.tool\n"
        "async def hold(progress: Progress) -> None:\n"
        "    await progress.report(1)\n"
        "    await asyncio.Event().wait()\n"
    )
    host = launch("held:app", "--app-dir", str(tmp_path), "--grace", "0").begin(MODERN)
    host.start(1, "hold")
    assert host.next()["method"] == "notifications/progress"
    host.close()
    assert "tools/call hold: canceled" in host.stderr and "calls.rejected" not in host.stderr
