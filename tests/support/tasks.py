"""Following a task from a test."""

import asyncio
import time
from contextlib import suppress

import httpx2
from fastapi import FastAPI

from fastapi_mcp_server import McpContext, McpRouter
from fastapi_mcp_server.tasks import DurableTaskManager
from fastapi_mcp_server.testing import McpTestClient

CAPABILITIES = {"extensions": {"io.modelcontextprotocol/tasks": {}}, "elicitation": {}}
KEY = "0123456789abcdefghijklmnopqrstuvwxyz"
APP = "tests.tasks.fault_app:app"
FINISHED = ("completed", "failed", "cancelled")


def task_client(app, **options):
    return McpTestClient(app, capabilities=CAPABILITIES, timeout=30, **options)


def start(client, name, arguments=None):
    result = client.call_tool(name, arguments).result
    assert result["resultType"] == "task", result
    return result["taskId"]


def poll(get, condition, timeout=40):
    """Polling is how the protocol has clients wait for a task."""
    deadline = time.monotonic() + timeout
    while not condition(task := get()):
        assert time.monotonic() < deadline, task
        time.sleep(0.03)
    return task


def until(client, task_id, condition=lambda task: task["status"] in FINISHED):
    return poll(lambda: client.request("tasks/get", {"taskId": task_id}).result, condition)


def text(task):
    assert task["status"] == "completed", task
    return task["result"]["content"][0]["text"]


def post(url, method, params, headers=None):
    """One request on a connection of its own. Returns the JSON-RPC response."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
    }
    standard = {
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": method,
        "mcp-name": params.get("name") or params["taskId"],
        "accept": "application/json",
    }
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": meta}}
    with httpx2.Client(verify=False, trust_env=False, timeout=20) as http:  # Plain HTTP: skip loading certificates.
        return http.post(f"{url}/mcp", json=body, headers={**standard, **(headers or {})}).json()


def create(url, name, **arguments):
    return post(url, "tools/call", {"name": name, "arguments": arguments})["result"]["taskId"]


def outcome(url, task_id):
    def get():
        with suppress(httpx2.TransportError):  # The worker that took the connection may be the one that dies.
            return post(url, "tasks/get", {"taskId": task_id})["result"]

    return poll(get, lambda task: task and task["status"] in FINISHED, timeout=90)


def job_app(url, paths=("/mcp",), *, go=None, concurrency=1, takeover_after=2):
    app, runs = FastAPI(), []

    async def job(context: McpContext) -> str:
        runs.append(context.task_id)
        while go and not go.is_set():  # noqa: ASYNC110  It is set in another thread.
            await asyncio.sleep(0.02)
        return "done"

    for path in paths:
        manager = DurableTaskManager(url, concurrency=concurrency, takeover_after=takeover_after)
        mcp = McpRouter(name="recovery", path=path, tasks=manager, secret_key=KEY)
        mcp.add_tool(job, task=True)
        app.include_router(mcp)
    return app, runs
