"""Run one endurance command. It exits with 1 when a check fails."""

import argparse
import os
import sys
import tempfile
from unittest.mock import patch

from . import examples, fuzz, install, isolation, openapi, overload, proxy, services, soak
from .report import Report

COMMANDS = {
    "soak": soak,
    "overload": overload,
    "isolation": isolation,
    "fuzz": fuzz,
    "proxy": proxy,
    "services": services,
    "examples": examples,
    "install": install,
    "openapi": openapi,
}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m endurance", description=__doc__)
    parser.set_defaults(faults=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.configure(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options, report = parser.parse_args(arguments), Report()
    with tempfile.TemporaryDirectory() as state, patch.dict(os.environ, XDG_STATE_HOME=state):
        COMMANDS[options.command].run(options, report)
    print(f"{len(report.passed)} passed, {len(report.failed)} failed")
    wanted, unwanted = (report.failed, report.passed) if options.faults else (report.passed, report.failed)
    return 0 if wanted and not unwanted else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
