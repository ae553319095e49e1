"""Running the official conformance suite."""

import json
import subprocess

from tests.support.servers import NODE, NODE_PROJECT

SUITE = NODE_PROJECT / "node_modules" / "@modelcontextprotocol" / "conformance" / "dist" / "index.js"


def run_suite(url, folder, *selection):
    """The checks of each scenario that ran."""
    command = [NODE, SUITE, "server", "--url", url, "--output-dir", folder, *selection]
    done = subprocess.run(command, capture_output=True, text=True, timeout=110, check=False)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]
    stamp = len("-2026-01-01T00-00-00-000Z")
    return {
        path.parent.name[len("server-") : -stamp]: json.loads(path.read_text()) for path in folder.glob("*/checks.json")
    }
