"""A stdio server that sends without end."""

import sys

from mcp import StdioServerParameters

from fastapi_mcp_server.client import McpClient

SERVER = """
import json, os, sys, time

def say(**message):
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode(sys.argv[1]) + b"\\n")

def ask(number):
    form = {"message": "?", "requestedSchema": {"type": "object", "properties": {}}}
    say(id=number, method="elicitation/create", params=form)

for line in sys.stdin.buffer:
    message = json.loads(line.decode(sys.argv[1]))
    name = message.get("params", {}).get("name")
    if message.get("method") == "initialize":
        result = {"capabilities": {"tools": {}}, "serverInfo": {"name": "flood", "version": "1"}}
        say(id=message["id"], result={"protocolVersion": "2025-06-18", **result})
    elif name == "line":
        for _ in range(34):
            os.write(1, b"a" * 2**20)
    elif name == "questions":
        ask(0), ask(1)
    elif "result" in message and isinstance(message["id"], int):
        ask(message["id"] + 2)
    elif name == "pings":  # The responses are more than the pipe holds, and nothing reads them before the signal.
        for number in range(600):
            say(id=f"{number:02000}", method="ping")
        while not os.path.exists((message["params"].get("arguments") or {}).get("signal", "")):
            time.sleep(0.01)
    elif name:
        say(id=message["id"], result={"content": [{"type": "text", "text": name}]})
"""


def flooding(encoding="utf-8", **options):
    command = StdioServerParameters(command=sys.executable, args=["-S", "-c", SERVER, encoding], encoding=encoding)
    return McpClient(command, mode="legacy", **options)
