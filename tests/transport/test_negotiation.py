"""Revisions, sessions, and the headers that repeat the body."""

import base64

import pytest

from tests.support.messages import CAPABILITIES, INITIALIZED, PING, VERSION, initialize, request

REVISION = request("tools/call", name="revision")


def encoded(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def test_every_revision_is_served_on_one_endpoint(connect, version):
    reply = connect(client={"protocol_version": version}).call_tool("revision")
    assert reply.text == version
    assert ("resultType" in reply.result) == (version == "2026-07-28")


@pytest.mark.parametrize("asked", ["1999-01-01", "2099-01-01", "2026-07-28", ""])
@pytest.mark.parametrize("in_header", [False, True])
def test_initialize_with_an_unknown_version_gets_a_counter_offer(client, asked, in_header):
    reply = client.http("POST", initialize(asked), headers={"mcp-protocol-version": asked if in_header else None})
    assert reply.result["protocolVersion"] == "2025-11-25"


def test_the_counter_offer_is_one_that_the_router_speaks(connect):
    client = connect(protocol_versions=["2025-06-18", "2026-07-28"])
    assert client.http("POST", initialize()).result["protocolVersion"] == "2025-06-18"
    error = connect(protocol_versions=["2026-07-28"]).http("POST", initialize()).error
    assert (error["code"], error["data"]["supported"]) == (-32022, ["2026-07-28"])


def test_an_unsupported_version_is_told_the_supported_ones(client):
    reply = client.request("tools/list", {"_meta": {VERSION: "2099"}}, headers={"mcp-protocol-version": "2099"})
    assert (reply.status_code, reply.error["code"], reply.error["data"]["requested"]) == (400, -32022, "2099")
    assert reply.error["data"]["supported"] == client.discover().result["supportedVersions"]


@pytest.mark.parametrize(
    "meta",
    [{VERSION: None}, {CAPABILITIES: None}, {CAPABILITIES: []}, {"progressToken": 1.5}, {VERSION: 7}],
    ids=str,
)
def test_missing_or_malformed_meta_is_a_400(client, meta):
    reply = client.request("tools/list", {"_meta": meta})
    assert reply.status_code == 400 and reply.error["code"] in (-32602, -32020)


def test_a_method_of_the_other_era_is_not_found(client):
    for method in ("ping", "logging/setLevel", "unknown"):
        reply = client.request(method)
        assert (reply.status_code, reply.error["code"]) == (404, -32601)
    reply = client.http("POST", request("server/discover"), headers={"mcp-protocol-version": "2025-11-25"})
    assert (reply.status_code, reply.error["code"]) == (200, -32601)


def test_the_version_comes_from_the_header_then_the_session_then_the_default(client):
    session = {"mcp-session-id": client.http("POST", initialize("2025-06-18")).headers["mcp-session-id"]}
    assert client.http("POST", REVISION, headers={"mcp-protocol-version": "2025-11-25"}).text == "2025-11-25"
    assert client.http("POST", REVISION, headers=session).text == "2025-06-18"
    assert client.http("POST", REVISION).text == "2025-03-26"


def test_a_session_needs_no_memory_of_the_server_that_began_it(connect):
    session = connect().http("POST", initialize("2024-11-05")).headers["mcp-session-id"]
    assert connect().http("POST", REVISION, headers={"mcp-session-id": session}).text == "2024-11-05"


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"capabilities": {"experimental": {str(n): {"é": "x" * 50} for n in range(500)}}},
        {"capabilities": {"roots": {"a" * 5000: {}}, "sampling": "x" * 5000, "elicitation": 10**4000}},
        {"clientInfo": {"name": "\x00" * 500, "version": "\U0001f600" * 500}},
    ],
    ids=["plain", "many", "long", "info"],
)
def test_a_session_id_is_short_visible_ascii_and_works(client, params):
    first, second = (client.http("POST", initialize(**params)).headers["mcp-session-id"] for _ in range(2))
    assert first != second and len(first) <= 2048 and all("!" <= character <= "~" for character in first)
    assert client.http("POST", PING, headers={"mcp-session-id": first}).result == {}


@pytest.mark.parametrize("session", ["stale", "s1.e30.a.b", "s1...", "é", "x" * 5000], ids=len)
def test_an_unknown_session_is_404_except_to_initialize_and_2026(client, session):
    headers = {"mcp-session-id": session}
    assert client.http("POST", PING, headers=headers).status_code == 404
    assert client.http("POST", initialize(), headers=headers).status_code == 200
    reply = client.call_tool("echo", headers=headers)
    assert reply.status_code == 200 and "mcp-session-id" not in reply.headers


def test_delete_ends_a_session(client):
    session = {"mcp-session-id": client.http("POST", initialize()).headers["mcp-session-id"]}
    assert client.http("DELETE").status_code == 400
    assert client.http("DELETE", headers=session).status_code == 204
    assert client.http("POST", PING, headers=session).status_code == 404
    assert client.http("DELETE", headers={"mcp-protocol-version": "2026-07-28"}).status_code == 405


@pytest.mark.parametrize(
    "headers",
    [
        {"mcp-method": None},
        {"mcp-method": "tools/list"},
        {"mcp-method": "TOOLS/CALL"},
        {"mcp-name": None},
        {"mcp-name": "count"},
        {"mcp-name": "=?base64?!?="},
        {"mcp-protocol-version": None},
        {"mcp-protocol-version": "2025-11-25"},
    ],
    ids=str,
)
def test_a_standard_header_that_is_missing_or_differs_is_a_mismatch(client, headers):
    reply = client.request("tools/call", {"name": "echo"}, headers=headers)
    assert (reply.status_code, reply.error["code"]) == (400, -32020)


def test_a_name_can_be_padded_or_in_base64(client):
    assert not client.call_tool("echo", headers={"Mcp-Name": " echo\t"}).is_error
    assert (
        client.request("resources/read", {"uri": "notes://é"}, headers={"mcp-name": encoded("notes://é")}).text == "é"
    )


def test_before_2026_the_headers_are_optional_but_may_not_lie(client):
    assert client.http("POST", REVISION, headers={"mcp-name": "echo"}).error["code"] == -32020
    assert client.http("POST", [REVISION], headers={"mcp-method": "ping"}).error["code"] == -32020


@pytest.mark.parametrize(
    ("arguments", "headers", "agree"),
    [
        ({"region": "eu"}, {"Region": "eu"}, True),
        ({"region": ""}, {"Region": ""}, True),
        ({"region": " Zürich\n"}, {"Region": encoded(" Zürich\n")}, True),
        ({"region": None}, {}, True),
        ({"shard": -7, "fast": True}, {"Shard": "-7", "Fast": "true"}, True),
        ({"shard": 7}, {"Shard": "7.0"}, True),
        ({}, {"Unknown": "x"}, True),
        ({"region": "eu"}, {}, False),
        ({"region": "eu"}, {"Region": "EU"}, False),
        ({}, {"Region": "eu"}, False),
        ({"region": "é"}, {"Region": "é"}, False),
        ({"region": "eu"}, {"Region": "=?base64?ZXU?="}, False),
        ({"region": ""}, {"Region": "=?base64?="}, False),
        ({"shard": 1}, {"Shard": "true"}, False),
        ({"fast": True}, {"Fast": "1"}, False),
        ({"region": ["eu"]}, {"Region": "eu"}, False),
    ],
    ids=str,
)
def test_mirrored_headers_must_agree_with_the_arguments(client, arguments, headers, agree):
    headers = {f"Mcp-Param-{name}": value for name, value in headers.items()}
    reply = client.request("tools/call", {"name": "route", "arguments": arguments}, headers=headers)
    assert not reply.is_error if agree else (reply.status_code, reply.error["code"]) == (400, -32020)


def test_strict_headers_refuses_an_unknown_mirror(connect):
    assert connect(strict_headers=True).call_tool("echo", headers={"mcp-param-x": "1"}).error["code"] == -32020


@pytest.mark.parametrize("message", [initialize(), INITIALIZED], ids=["initialize", "notification"])
def test_no_kind_of_message_can_pass_under_another_methods_header(client, message):
    assert client.http("POST", message, headers={"mcp-method": "tools/list"}).error["code"] == -32020
    assert client.http("POST", message, headers={"mcp-method": message["method"]}).status_code in (200, 202)


def test_a_request_with_half_of_the_2026_meta_is_not_served_as_an_earlier_one(client):
    reply = client.http("POST", request("tools/list", _meta={CAPABILITIES: {}}))
    assert (reply.status_code, reply.error["code"]) == (400, -32602)


def test_a_ping_can_come_before_initialize_whatever_the_revisions(connect):
    assert connect(protocol_versions=["2025-11-25"]).http("POST", PING).result == {}


@pytest.mark.parametrize("session", [None, "left-over"])
def test_a_router_without_handshake_revisions_ignores_sessions_and_needs_the_version_header(connect, session):
    reply = connect(protocol_versions=["2026-07-28"]).http("POST", REVISION, headers={"mcp-session-id": session})
    assert (reply.status_code, reply.error["code"]) == (400, -32020) and "2026-07-28" in reply.error["message"]


@pytest.mark.parametrize("method", ["GET", "DELETE"])
@pytest.mark.parametrize("headers", [{}, {"mcp-protocol-version": "2025-11-25", "mcp-session-id": "old"}], ids=str)
def test_a_router_without_handshake_revisions_takes_only_post(connect, method, headers):
    client = connect(protocol_versions=["2026-07-28"], subscriptions=True)
    assert client.http(method, headers=headers).status_code == 405
