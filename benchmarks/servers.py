"""The servers under test. Each runs in a process of its own, so that its CPU time and memory are its alone."""

import asyncio
import json
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from .job import Setup

HOST = "127.0.0.1"
ROOT = Path(__file__).parents[1]
NAMES = {"route": "FastAPI route", "ours": "fastapi_mcp_server", "sdk": "Official SDK", "fastmcp": "FastMCP"}
NAMES["bare"] = "A bare JSON-RPC route"
FASTAPI_MCP_PYTHON = ROOT / ".venv-bench-fastapi-mcp" / "bin" / "python"
PEERS = ("sdk", "fastmcp")


class Usage(NamedTuple):
    cpu_seconds: float
    resident_bytes: int
    peak_bytes: int


@dataclass(frozen=True)
class Server:
    port: int
    process: asyncio.subprocess.Process

    async def usage(self) -> Usage:
        self.process.stdin.write(b"\n")
        if not (line := await self.process.stdout.readline()):
            raise RuntimeError("A server has ended. Its error is above.")
        return Usage(*json.loads(line))


def environment() -> dict[str, str]:
    """No server looks for updates, exports telemetry or takes settings from this machine."""
    dropped = ("OTEL_", "FASTMCP_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)} | {
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "FASTMCP_ENV_FILE": os.devnull,
        "FASTMCP_LOG_LEVEL": "CRITICAL",
        "FASTMCP_MCP_CAMELCASE_COMPAT": "false",
        "FASTMCP_TELEMETRY_MODE": "off",
    }


@asynccontextmanager
async def python(
    *arguments: str, pass_fds: tuple[int, ...] = (), interpreter: str | Path = sys.executable
) -> AsyncIterator[asyncio.subprocess.Process]:
    pipe, state = asyncio.subprocess.PIPE, TemporaryDirectory(prefix="benchmark-")
    variables = {**environment(), "XDG_STATE_HOME": state.name}
    process = await asyncio.create_subprocess_exec(
        interpreter, *arguments, cwd=ROOT, env=variables, stdin=pipe, stdout=pipe, pass_fds=pass_fds
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        state.cleanup()


@asynccontextmanager
async def serve(setup: Setup) -> AsyncIterator[Server]:
    """The socket listens before the process starts, so a first request simply waits for it."""
    with socket.create_server((HOST, 0), backlog=1024) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        arguments = ["-m", f"{__package__}.worker", json.dumps(asdict(setup)), str(descriptor)]
        interpreter = FASTAPI_MCP_PYTHON if setup.server == "fastapi_mcp" else sys.executable
        async with python(*arguments, pass_fds=(descriptor,), interpreter=interpreter) as process:
            listener.close()  # So that a server that dies resets its connections.
            yield Server(port, process)
