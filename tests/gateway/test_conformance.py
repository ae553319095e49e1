"""The official conformance suite, through a gateway to the conformance server. `make test-gateway` runs this."""

import json

import pytest

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.client import McpServerConfig
from tests.support.apps import app_of
from tests.support.conformance import run_suite
from tests.support.servers import serve_in_process, serve_in_thread

# These need what a 2025 server cannot say: a question's key, several questions at once, or the capability it lacks.
NOT_IN_2025 = {
    "input-required-result-basic-elicitation": ["sep-2322-elicitation-incomplete"],
    "input-required-result-ignore-extra-params": ["sep-2322-ignore-unexpected-params"],
    "input-required-result-multiple-input-requests": ["sep-2322-multiple-inputs-incomplete"],
    "server-stateless": ["sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"],
}


@pytest.fixture(scope="module")
def upstream():
    with serve_in_process("tests.conformance.app:app") as server:
        yield f"{server.url}/mcp"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(("revision", "count"), [("2026-07-28", 40), ("2025-11-25", 32)])
def test_every_scenario_passes_that_can_cross(upstream, tmp_path, revision, count, mode):
    expected = NOT_IN_2025 if (revision, mode) == ("2026-07-28", "legacy") else {}
    (baseline := tmp_path / "baseline.yaml").write_text(json.dumps({"server": list(expected)}))
    mcp = McpRouter(subscriptions=True)
    # Tasks do not cross, so their scenarios would wait for the whole of each slow call.
    mcp.include_server(McpServerConfig(id="up", url=upstream, mode=mode, disabled_tools=["slow_compute"]), prefix="")
    with serve_in_thread(app_of(mcp)) as url:
        served = run_suite(f"{url}/mcp", tmp_path, "--requirements", revision, "--expected-failures", baseline)
    served = {name: checks for name, checks in served.items() if not name.startswith("tasks-")}
    served.pop("server-sse-polling", None)  # Stream resumption is optional, and not offered.
    problems = {
        name: failed
        for name, checks in served.items()
        if (failed := [check["id"] for check in checks if check["status"] not in ("SUCCESS", "INFO")])
    }
    assert problems == expected
    assert len(served) == count
