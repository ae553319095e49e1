import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from fastapi_mcp_server._cli.commands import app as cli
from tests.support.cli import COMMAND, TIMEOUT
from tests.support.servers import ROOT, stop


class Host:
    """A `stdio` process, and a client that writes its lines by hand. Every line of stdout must be JSON-RPC."""

    def __init__(self, stack, arguments, env):
        self._errors = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self.process = subprocess.Popen([*COMMAND, "stdio", *arguments], cwd=ROOT, env={**os.environ, **env}, **pipes)
        stack.enter_context(self.process)
        self._lines = queue.Queue()
        self._meta = {}
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        stack.callback(reader.join, TIMEOUT)
        stack.callback(stop, self.process)

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def begin(self, version):
        capabilities = {"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
        if version == "2026-07-28":
            prefix = "io.modelcontextprotocol/"
            self._meta = {f"{prefix}protocolVersion": version, f"{prefix}clientCapabilities": capabilities}
        else:
            self._meta = {}
            self.request("start", "initialize", protocolVersion=version, capabilities=capabilities)
            self.notify("notifications/initialized")
            assert self.next()["result"]["protocolVersion"] == version
        return self

    def write(self, message):
        self.process.stdin.write(message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, id_, method, **params):
        meta = {**self._meta, "progressToken": id_}
        self.write({"jsonrpc": "2.0", "id": id_, "method": method, "params": {"_meta": meta, **params}})

    def notify(self, method, **params):
        self.write({"jsonrpc": "2.0", "method": method, "params": params})

    def start(self, id_, tool, **arguments):
        self.request(id_, "tools/call", name=tool, arguments=arguments)

    def call(self, tool, **arguments):
        """The text of a tool's result, which must be the next message."""
        self.start("call", tool, **arguments)
        reply = self.next()
        assert reply.get("id") == "call" and "result" in reply, reply
        return reply["result"]["content"][0]["text"]

    def next(self):
        line = self._lines.get(timeout=TIMEOUT)
        if line is None:
            return None
        assert len(line.decode().splitlines()) == 1
        message = json.loads(line)
        assert all(item["jsonrpc"] == "2.0" for item in (message if isinstance(message, list) else [message]))
        return message

    def rest(self):
        """All that is written until the process ends, which it must do cleanly."""
        messages = list(iter(self.next, None))
        assert self.process.wait(TIMEOUT) == 0, self.stderr
        return messages

    def close(self):
        self.process.stdin.close()
        return self.rest()

    @property
    def stderr(self):
        return os.pread(self._errors.fileno(), 1_000_000, 0).decode()


@pytest.fixture
def launch():
    with ExitStack() as stack:
        yield lambda *arguments, env=None: Host(stack, arguments, env or {})


@pytest.fixture(scope="module")
def desk():
    """One process for the tests that leave it running."""
    with ExitStack() as stack:
        host = Host(stack, ["tests.cli.desk:app"], {})
        yield host
        assert host.close() == []
        assert "Traceback" not in host.stderr


@pytest.fixture
def command():
    def run(*arguments, cwd=ROOT, env=None, **options):
        env = {**os.environ, "COLUMNS": "200", "NO_COLOR": "1", **(env or {})}
        options = {"capture_output": True, "text": True, "timeout": TIMEOUT, **options}
        return subprocess.run([*COMMAND, *arguments], cwd=cwd, env=env, **options)

    return run


@pytest.fixture
def invoke(monkeypatch):
    """Runs a command in this process, with `subject:app` naming the given app."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(app, name, *arguments, target="subject:app"):
        monkeypatch.setitem(sys.modules, "subject", SimpleNamespace(app=app))
        result = CliRunner().invoke(
            cli, [name, target, *map(str, arguments)], catch_exceptions=False, env={"COLUMNS": "200"}
        )
        result.error = " ".join(result.stderr.replace("│", " ").split())
        return result

    return run
