"""What the manual says of its examples."""

import dataclasses
import json
import re
import runpy
import secrets
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient

from docs.examples import (
    audit,
    context,
    errors,
    groups,
    limits,
    progress,
    prompts,
    protocol,
    resources,
    tools,
    transactions,
)
from examples import minimal
from fastapi_mcp_server import Limits
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.servers import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_tools_filter_results_and_spread_a_sole_model(era):
    with McpTestClient(tools.app, protocol_version=era) as client:
        [book] = client.call_tool("find_books", {"genres": ["novel"]}).structured["result"]
        assert book == {"title": "Emma", "genre": "novel", "pages": 474}
        reply = client.call_tool("reading_time", book)
        assert (reply.text, reply.structured) == ("Emma takes about 12 hours.", None)
        export = client.call_tool("export_books")
        assert [block["type"] for block in export.result["content"]] == ["text", "resource", "text"]
        assert export.structured == {"rows": 2}


@pytest.mark.parametrize(
    "near_miss", [{"genres": '["novel"]'}, {"page_size": None}, {"page_size": ""}, {"toolCallId": "7"}]
)
def test_near_misses_are_repaired(near_miss):
    with McpTestClient(tools.app) as client:
        assert len(client.call_tool("find_books", {"genres": ["novel"], **near_miss}).structured["result"]) == 1


def test_the_error_for_wrong_arguments_is_the_one_shown():
    with McpTestClient(tools.app) as client:
        reply = client.call_tool("find_books", {"genres": ["essay"], "pageSize": 5})
    assert reply.is_error
    assert reply.text in page("tools.md")


def test_resources_are_read_and_listed(era):
    with McpTestClient(resources.app, protocol_version=era) as client:
        assert json.loads(client.read_resource("releases://3").text) == {"number": 3, "supported": True}
        assert client.read_resource("releases://4").error["code"] == {"2026-07-28": -32602, "2025-11-25": -32002}[era]
        assert client.read_resource("manual://pages/guides/backup.md?lines=1").text == "# Backup"
        assert [item["name"] for item in client.list_resources()] == ["license", "install.md", "guides/backup.md"]
        assert len(client.list_resource_templates()) == 2


def test_a_resource_carries_its_cache_hint():
    with McpTestClient(resources.app) as client:
        result = client.read_resource("manual://license").result
    assert (result["ttlMs"], result["cacheScope"]) == (3_600_000, "public")


def test_a_prompt_converts_and_completes_its_arguments(era):
    with McpTestClient(prompts.app, protocol_version=era) as client:

        def suggested(*typed, **options):
            return client.complete(*typed, prompt="plan_trip", **options).result["completion"]["values"]

        reply = client.get_prompt("plan_trip", {"country": "Spain", "city": "Madrid", "days": "3"})
        assert [message["role"] for message in reply.result["messages"]] == ["user", "assistant"]
        assert reply.text.startswith("Plan 3 days in Madrid")
        assert suggested("country", "po") == ["Portugal", "Poland"]
        assert suggested("city", "po", context={"country": "Poland"}) == ["Poznan"]
        assert suggested("city", "po") == []
        assert suggested("pace", "b") == ["brisk"]


def test_a_refused_withdrawal_is_rolled_back(era, tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER_DB", str(tmp_path / "ledger.db"))
    with McpTestClient(transactions.app, protocol_version=era) as client:
        assert set(client.list_tools()[0]["inputSchema"]["properties"]) == {"account", "cents"}
        client.call_tool("deposit", {"account": "ada", "cents": 100})
        assert client.call_tool("withdraw", {"account": "ada", "cents": 130}).text == "The account is 30 cents short."
        assert client.call_tool("withdraw", {"account": "ada", "cents": 60}).structured == {"result": 40}


def test_progress_reaches_the_client(era):
    with McpTestClient(progress.app, protocol_version=era) as client:
        crawled, indexed = (client.call_tool(name, {"pages": 2}) for name in ("crawl", "reindex"))
    assert [report["progress"] for report in crawled.progress + indexed.progress] == [1, 2, 1, 2]


def test_the_context_describes_the_request_and_logs_to_the_client(era):
    with McpTestClient(context.app, protocol_version=era, log_level="info") as client:
        reply = client.call_tool("about_you")
    assert reply.text == f"You speak MCP {era}."
    assert [log["data"] for log in reply.logs] == ["Serving about_you"]


def test_workers_with_the_same_keys_report_the_same_health(monkeypatch):
    def health(keys):
        monkeypatch.setenv("MCP_SECRET_KEY", keys)
        app = runpy.run_path(ROOT / "docs/examples/deployment.py")["app"]
        with McpTestClient(app) as client:
            assert client.call_tool("opening_hours").text == "Nine to five."
        return TestClient(app).get("/health").json()

    monkeypatch.delenv("BACKEND_URL", raising=False)
    old, new = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    assert health(f"{old},{new}") == health(f"{old},{new}") != health(f"{new},{old}")


@pytest.mark.parametrize("name", ["crawl", "reindex"])
def test_a_canceled_call_stops(era, name):
    with McpTestClient(progress.app, protocol_version=era) as client:
        call = client.start("tools/call", {"name": name, "arguments": {"pages": 10_000}})
        call.next_message()
        call.cancel()
        assert not any("result" in message for message in call.reply().messages)


def test_a_groups_tenant_comes_from_the_path(era):
    def usage(tenant):
        with McpTestClient(groups.app, path=f"/t/{tenant}/mcp", protocol_version=era) as client:
            return client.call_tool("reports_usage", {"month": "May"})

    assert usage("acme").text.splitlines()[0] == "acme used 12 seats in May."
    assert (usage("initech").is_error, usage("initech").text) == (True, "Reports need a paid plan.")
    assert usage("nobody").status_code == 404


def test_each_exception_becomes_its_error(era, caplog):
    with McpTestClient(errors.app, protocol_version=era) as client:
        replies = {room: client.call_tool("book", {"room": room}) for room in range(1, 7)}
    assert [room for room in (1, 2, 3, 5, 6) if replies[room].is_error] == [2, 3, 5, 6]
    for room in (2, 3, 6):
        assert replies[room].text in page("errors.md")
    assert replies[4].error == {"code": 1001, "message": "Bookings are frozen.", "data": {"until": "12:00"}}
    crash, advice = replies[5].text.splitlines()
    assert advice == "It may have taken effect, so check before you call it again."
    reference = re.fullmatch(r"Internal error \(reference (\w+)\)\.", crash)[1]
    assert [record.name for record in caplog.records if reference in record.getMessage()] == ["fastapi_mcp_server"]


@pytest.mark.anyio
async def test_a_refund_is_in_the_audit_log(capsys):
    async with AsyncMcpTestClient(audit.app) as client:
        await client.call_tool("refund", {"order_id": 7})
        await audit.print_latest_calls()
    assert capsys.readouterr().out.endswith("ok {'order_id': 7}\n")


def test_the_protocol_settings_apply():
    with McpTestClient(protocol.app, headers={"Origin": "https://app.example.com"}) as client:
        assert client.discover().result["supportedVersions"] == ["2026-07-28", "2025-11-25", "2025-06-18"]
        assert client.request("tools/list").result["ttlMs"] == 300_000
        reply = client.call_tool("forecast", {"region": "north"})
        assert reply.text == "Rain in north."
        assert reply.headers["access-control-allow-origin"] == "https://app.example.com"
        differing = client.call_tool("forecast", {"region": "north"}, headers={"Mcp-Param-Region": "south"})
        assert (differing.status_code, differing.error["code"]) == (400, -32020)
        assert client.request("tools/list", headers={"Origin": "https://other.example.com"}).status_code == 403


def test_the_call_by_hand_is_answered():
    url, header, body = re.search(r"curl (\S+) -H '(.*?)' -d '(.*?)'", page("protocol.md"), re.DOTALL).groups()
    reply = TestClient(minimal.app).post(url, content=body, headers=dict([header.split(": ")]))
    assert reply.json()["result"]["content"] == [{"type": "text", "text": '{"result":12}'}]


def test_the_limits_apply(era):
    with McpTestClient(limits.app, protocol_version=era) as client:
        assert client.call_tool("count_words", {"text": "a b"}).structured == {"result": 2}
        refused = client.call_tool("count_words", {"text": "a" * 100_000})
        assert refused.status_code == 413
        assert "Limits.max_body_bytes" in refused.error["message"]
        assert "timed out" in client.call_tool("wait", {"seconds": 60}).text


def test_the_limits_page_gives_every_default():
    shown = dict(re.findall(r"^\| `(\w+)` \| ([\d,]+)", page("limits.md"), re.MULTILINE))
    assert shown == {field.name: f"{field.default:,}" for field in dataclasses.fields(Limits)}


def test_the_testing_example_passes():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "docs/examples/testing.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_reference_covers_every_public_module():
    public = {path.stem for path in (ROOT / "fastapi_mcp_server").glob("[!_]*") if path.suffix in ("", ".py")}
    assert set(re.findall(r"^::: fastapi_mcp_server\.(\w+)$", page("reference.md"), re.MULTILINE)) == public


def test_every_page_is_in_the_navigation():
    names = {path.name for path in (ROOT / "docs").glob("*.md")}
    assert set(re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))) == names


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_into_the_manual_lead_to_a_page_and_its_heading(name):
    links = re.findall(r"\(docs/([\w-]+\.md)#?([\w-]*)\)", (ROOT / name).read_text(encoding="utf-8"))
    assert links
    for target, anchor in links:
        headings = re.findall(r"^#+ (.+)$", page(target), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)]
