"""The official conformance suite, against uvicorn."""

import pytest

from tests.support.conformance import run_suite
from tests.support.servers import serve_in_process

TASKS = {
    "tasks-capability-negotiation",
    "tasks-dispatch-and-envelope",
    "tasks-lifecycle",
    "tasks-mrtr-composition",
    "tasks-mrtr-input",
    "tasks-request-headers",
    "tasks-request-state-removal",
    "tasks-required-task-error",
    "tasks-wire-fields",
}
HEADERS = {"http-header-validation", "http-custom-header-server-validation"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    env = {"TASKS_URL": f"sqlite:///{tmp_path_factory.mktemp('conformance')}/tasks.db"}
    with serve_in_process("tests.conformance.app:app", env=env) as server:
        yield f"{server.url}/mcp"


@pytest.mark.parametrize(
    ("revision", "required", "also"),
    [
        ("2026-07-28", 37, {"json-schema-2020-12", *HEADERS, *TASKS}),
        ("2025-11-25", 30, {"json-schema-2020-12", "server-session-lifecycle"}),
    ],
)
def test_every_scenario_passes(url, tmp_path, revision, required, also):
    served = run_suite(url, tmp_path, "--requirements", revision)
    # The suite skips this scenario for every server. tests/tasks covers task notifications.
    assert all(check["status"] != "FAILURE" for check in served.pop("tasks-status-notifications", ()))
    served.pop("server-sse-polling", None)  # Stream resumption is optional, and not offered.
    problems = [
        f"{name}: {check['id']}: {check['status']} {check.get('errorMessage')}"
        for name, checks in served.items()
        for check in checks
        if check["status"] not in ("SUCCESS", "INFO")
    ]
    assert problems == []
    assert also <= served.keys()
    assert len(served) == required + len(also)


@pytest.mark.parametrize("scenario", ["enumeration", "manifest", "directory"])
def test_every_skills_check_runs_and_passes(url, tmp_path, scenario):
    (checks,) = run_suite(url, tmp_path, "--scenario", f"sep-2640-skills-{scenario}").values()
    # A check that finds no skill to look at is skipped, which must not pass for success.
    assert [(check["id"], check.get("errorMessage")) for check in checks if check["status"] != "SUCCESS"] == []
    assert sum(check["id"].startswith("sep-2640") for check in checks) >= 5
