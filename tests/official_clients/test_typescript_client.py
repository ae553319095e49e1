"""The official TypeScript client against uvicorn."""

import json
import subprocess

from tests.support.servers import NODE, NODE_PROJECT


def test_it_lists_calls_reads_gets_completes_sees_progress_and_cancels(url):
    run = subprocess.run([NODE, "client.mjs", url], cwd=NODE_PROJECT, capture_output=True, text=True, timeout=90)
    assert run.returncode == 0, run.stderr
    seen = json.loads(run.stdout)
    assert set(seen.pop("tools")) == {"book", "cover", "index", "wait", "ending", "whereabouts"}
    assert seen == {
        "errors": [],
        "server": {"name": "library", "version": "1.0"},
        "book": {"title": "Émile", "added": "2020-01-02T03:04:05Z"},
        "failed": True,
        "cover": "image/png",
        "resources": ["books://catalog"],
        "templates": ["books://title/{title}"],
        "page": "About Émile",
        "missing": -32002,
        "prompts": ["review"],
        "prompt": "Write a kind review in 100 words.",
        "completion": ["kind", "keen"],
        "progress": [0],
        "aborted": True,
        "ending": "canceled",
    }
