"""What reaches the model in real hosts. A host is slow to start, so one run of it serves many tests."""

import json
import re
import subprocess
import sys
import time
from urllib.parse import parse_qs

import httpx2
import pytest

from tests.hosts import apps
from tests.hosts.hosts import HOSTS
from tests.hosts.model import DONE
from tests.support.login import csrf_of
from tests.support.servers import ROOT, free_port, serve_in_thread

TICKET, LINK, IMAGE = "Printer on fire", "https://files.example/report.pdf", "<image>"
RESULTS = {
    "text": ["Plain words"],
    "data": [TICKET],
    "nothing": ["succeeded"],
    "image": [IMAGE],
    "data_and_image": [TICKET, IMAGE],
    "data_and_text": [TICKET, "Escalated today"],
    "typed_data_and_text": [TICKET, "Escalated today"],
    "link": [LINK],
    "data_and_link": [TICKET, LINK],
    "document": ["Minutes of Monday"],
    "refuse": ["Ticket 8 is closed."],
    "refuse_with_data": ["Ticket 8 is closed.", "reopen_ticket"],
    "crash": ["Internal error (reference"],
}
DROPPED = {  # What a host leaves out beside data that has an output schema. docs/hosts.md says the same.
    ("claude-code", "typed_data_and_text"): "Escalated today",
    ("codex-direct", "typed_data_and_text"): "Escalated today",
}
BOOKING = {"day": "2027-01-02"}
PROGRAMS = [name for name in HOSTS if name != "codex-direct"]


def connect(host, app, name, *options):
    """Give the host what `config` prints."""
    command = [sys.executable, "-m", "fastapi_mcp_server", "config", f"tests.hosts.apps:{app}", "--for", host.name]
    printed = subprocess.run([*command, "--name", name, *options], cwd=ROOT, capture_output=True, text=True, check=True)
    host.add(printed.stdout)


def new_host(name, folder):
    host = HOSTS[name](folder)
    host.env["MCP_TOKEN"] = apps.TOKEN
    return host


def last_part(seen):
    return {"result_id": re.search("[0-9a-f]{24,}", seen["large"])[0], "path": "/result", "offset": 2990}


@pytest.fixture(scope="module")
def probe():
    with serve_in_thread(apps.probe) as url:
        yield url


@pytest.fixture(scope="module", params=HOSTS)
def run(request, probe, tmp_path_factory):
    """The model, after a script with every kind of call."""
    name = request.param
    script = {
        **({"definitions": ("probe", None, {})} if name == "codex" else {}),
        **{tool: ("probe", tool, {}) for tool in RESULTS},
        "route": ("probe", "close", {"id": 7}),
        "invalid": ("probe", "book", {**BOOKING, "seats": 99}),
        "large": ("probe", "large", {}),
        "part": ("probe", "read_result", last_part),
        "stdio": ("local", "data", {}),
        "search": ("catalog", "search_tools", {"query": "book a room"}),
        "describe": ("catalog", "describe_tool", {"name": "book"}),
        "found": ("catalog", "call_tool", {"name": "book", "arguments": BOOKING}),
        "confirm": ("probe", "delete", {"id": 7}),
        # opencode ends a silent call after 60 s. The others wait five minutes or more.
        "long": ("probe", "slow", {"seconds": 65 if name == "opencode" else 17}),
    }
    host = new_host(name, tmp_path_factory.mktemp(name))
    with serve_in_thread(apps.catalog) as catalog:
        connect(host, "probe", "probe", "--url", probe)
        connect(host, "probe", "local")
        connect(host, "catalog", "catalog", "--url", catalog)
        model = host.run(script)
    model.name, model.host = name, host
    model.definitions = model.seen.get("definitions") or json.dumps(model.requests[0]["tools"])
    return model


@pytest.mark.parametrize("tool", RESULTS)
def test_a_result_arrives(run, tool):
    missing = [part for part in RESULTS[tool] if part not in run.seen[tool]]
    assert missing == ([DROPPED[run.name, tool]] if (run.name, tool) in DROPPED else []), run.seen[tool]


def test_a_route_without_a_body_says_that_it_succeeded(run):
    assert "succeeded" in run.seen["route"]


def test_an_invalid_argument_is_named_with_its_bound(run):
    assert re.search("seats.*37", run.seen["invalid"])


def test_a_large_result_is_read_in_parts(run):
    assert "read_result" in run.seen["large"]
    assert "Ticket number 2999" in run.seen["part"]


def test_stdio_passes_the_token_on(run):
    assert TICKET in run.seen["stdio"]


def test_the_hosts_file_does_not_hold_the_token(run):
    settings = run.host.file.read_text()
    assert "MCP_TOKEN" in settings and apps.TOKEN not in settings


def test_a_tool_is_found_described_and_called(run):
    assert "Book a room." in run.seen["search"]
    assert "How many people come." in run.seen["describe"]
    assert "Booked 23 seats for 2027-01-02" in run.seen["found"]


def test_defaults_bounds_and_formats_arrive(run):
    for fact in (r"default\W+23", r"maximum\W+37", r"format\W+date", r"R\[0-9\]"):
        assert re.search(fact, run.definitions), fact


def test_pinned_and_search_tools_are_loaded(run):
    assert "Book a room." in run.definitions
    assert run.name == "codex" or "search_tools" in re.findall(r'"name": "\w*(search_tools)"', run.definitions)


def test_a_tool_for_views_is_not_offered(run):
    assert "redraw_board" not in json.dumps(run.requests[0]) + run.definitions


def test_a_silent_call_is_not_cut_off(run):
    assert "Finished at last" in run.seen["long"]


def test_a_question_that_nobody_saw_is_not_a_no(run):
    reason = "without an answer" if run.name.startswith(("claude", "codex")) else "elicitation"
    assert reason in run.seen["confirm"]
    assert "said no" not in run.seen["confirm"] and "Deleted" not in run.seen["confirm"]


@pytest.mark.parametrize(
    ("name", "shown", "yes", "no"),
    [
        ("claude-code", "Answer: Yes Accept Decline", ["Enter", "Enter"], ["Enter", "Right", "Enter"]),
        ("codex", "Answer 1. Yes 2. No", ["Enter"], ["Down", "Enter"]),
    ],
    ids=["claude-code", "codex"],
)
def test_a_confirmation_in_the_terminal(probe, tmp_path, name, shown, yes, no):
    host = new_host(name, tmp_path)
    connect(host, "probe", "probe", "--url", probe)
    answers = {1: yes, 2: no, 3: ["Escape"]}
    script = {id_: ("probe", "delete", {"id": id_}) for id_ in answers}
    with host.model(script) as model, host.terminal(host.interactive) as terminal:
        for id_, keys in answers.items():
            screen = terminal.expect(f"Delete ticket {id_}?")
            assert f"Delete ticket {id_}? {shown}" in " ".join(re.findall(r"[\w?:.]+", screen))
            terminal.press(*keys)
        terminal.expect(DONE)
    assert "Deleted ticket 1" in model.seen[1]
    assert "The user said no." in model.seen[2]
    assert "without an answer" in model.seen[3]


def consent(url):
    with httpx2.Client(follow_redirects=True, trust_env=False) as browser:
        page = browser.get(url)
        browser.post(str(page.url), data={"csrf_token": csrf_of(page), "decision": "allow"})


@pytest.mark.parametrize("name", PROGRAMS)
def test_login_refresh_and_a_missing_scope(tmp_path, name):
    host, port, grants = HOSTS[name](tmp_path), free_port(), []
    app = apps.account(f"http://127.0.0.1:{port}", tmp_path)

    @app.middleware("http")
    async def note_grants(request, call_next):
        if request.url.path == "/oauth/token":
            grants.extend(parse_qs((await request.body()).decode())["grant_type"])
        return await call_next(request)

    with serve_in_thread(app, port=port) as url:
        connect(host, "catalog", "account", "--url", url)  # Like an app with a login, this one needs no token.
        host.log_in("account", consent)
        time.sleep(apps.TOKEN_LIFETIME)
        read, write = ("account", "data", {}), ("account", "nothing", {})
        seen = host.run({"read": read, "write": write, "again": read}).seen
    assert grants[:2] == ["authorization_code", "refresh_token"]
    assert TICKET in seen["read"] and TICKET in seen["again"]
    assert "tickets:write" in seen["write"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_host_that_cannot_ask_passes_on_a_link_and_the_approved_call_runs_once(tmp_path, name):
    host, port, sent = HOSTS[name](tmp_path), free_port(), []
    send = ("account", "send", {"to": "bob"})

    def after_approval(seen):
        consent(re.search(r"http://\S+/oauth/approve\?call=\w+", seen["asked"])[0])
        return {"to": "bob"}

    with serve_in_thread(apps.approving(f"http://127.0.0.1:{port}", tmp_path, sent), port=port) as url:
        connect(host, "catalog", "account", "--url", url)
        host.log_in("account", consent)
        seen = host.run({"asked": send, "approved": ("account", "send", after_approval), "again": send}).seen
    assert (sent, "Sent" in seen["approved"], "/oauth/approve" in seen["again"]) == (["bob"], True, True)
