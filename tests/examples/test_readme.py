import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.servers import ROOT

UV = shutil.which("uv", path=str(Path(sys.executable).parent))

# Runs where only the wheel and its dependencies are installed, so the client is the standard library's.
CALL_OVER_HTTP = """
import json, socket, sys, threading, urllib.request
import fastapi_mcp_server, fastapi_mcp_server.auth, fastapi_mcp_server.backends, fastapi_mcp_server.testing, uvicorn
from main import app

assert fastapi_mcp_server.__file__.startswith(sys.prefix)
listener = socket.create_server(("127.0.0.1", 0))
server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
send = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "in_stock", "arguments": {"item": "tea"}}}
reply = send(urllib.request.Request(url, json.dumps(call).encode(), {"Content-Type": "application/json"}), timeout=60)
print(json.load(reply)["result"]["content"][0]["text"], send(url + "/docs", timeout=60).headers.get_content_type())
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_changelog_begins_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert re.search(r"^## (\d.+)$", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.MULTILINE)[1] == version


@pytest.mark.timeout(600)
def test_the_wheel_runs_the_minimal_example_without_extras_and_the_command_line_with_the_readmes(tmp_path):
    python = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT, cwd=tmp_path)
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(UV, "pip", "install", "--python", python, *tmp_path.glob("*.whl"), cwd=tmp_path)
    shutil.copy(ROOT / "examples" / "minimal.py", tmp_path / "main.py")
    assert run(python, "-c", CALL_OVER_HTTP, cwd=tmp_path).split() == ['{"result":12}', "text/html"]

    # The README's own install, which must be enough for the whole command line.
    (extras,) = re.findall(r'pip install "\.(\[.*?\])"', (ROOT / "README.md").read_text(encoding="utf-8"))
    run(UV, "pip", "install", "--python", python, f"{next(tmp_path.glob('*.whl'))}{extras}", cwd=tmp_path)
    command = python.with_name("fastapi-mcp-server")
    assert run(command, "call", "main:app", "in_stock", "item=tea", cwd=tmp_path).strip() == '{"result":12}'
