import sys

COMMAND = [sys.executable, "-m", "fastapi_mcp_server"]
TIMEOUT = 60
