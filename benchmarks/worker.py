"""The process of one server. It answers each line on stdin with what it has used, and ends when stdin does."""

import json
import os
import resource
import socket
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

import psutil
import uvicorn

from .job import Setup


def peak_bytes() -> int:
    if sys.platform == "linux":  # There, getrusage includes the parent's peak.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def report_usage() -> None:
    """A process reads its own CPU time exactly. From outside, it comes in ticks of 10 ms."""
    process = psutil.Process()
    for _ in sys.stdin:
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)  # The interpreters of scripts.
        print(
            json.dumps(
                [time.process_time() + ended.ru_utime + ended.ru_stime, process.memory_info().rss, peak_bytes()]
            ),
            flush=True,
        )
    os._exit(0)


if __name__ == "__main__":
    setup = Setup(**json.loads(sys.argv[1]))
    app = import_module(f".apps.{setup.server}", __package__).build(setup)
    threading.Thread(target=report_usage, daemon=True).start()
    config = uvicorn.Config(
        app,
        loop="uvloop",
        http="httptools",
        ws="none",
        access_log=False,
        log_level="warning",
        timeout_keep_alive=600,  # A connection idles while the other servers have their turns.
    )
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
