"""How each host is set up and run: the pinned copy, with an empty home and none of this machine's variables."""

import json
import os
import shlex
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.hosts import model as apis
from tests.support.servers import NODE, free_port, serve_in_thread, stop

PROGRAMS = Path(__file__).parent / "node_modules" / ".bin"
TIMEOUT = 240


def wait_for(look, describe):
    """Poll, because a terminal's screen and a file that another program writes give no event."""
    deadline = time.monotonic() + TIMEOUT / 2
    while not (found := look()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.3)
    return found


def merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {**old, **{key: merged(old.get(key), value) for key, value in new.items()}}


class Host:
    name: str
    """As `config --for` takes it."""
    settings: str
    headless: str

    def __init__(self, folder):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "Hosts run only offline. Use `make test-hosts`."
        self.home, self.project, self.port = folder / "home", folder / "project", free_port()
        self.project.mkdir()
        self.file = self.home / self.settings
        self.file.parent.mkdir(parents=True)
        self.opened = folder / "opened"
        """The address that the host last opened in a browser."""
        (programs := folder / "bin").mkdir()
        for name in ("browser", "xdg-open"):
            (programs / name).write_text(f'#!/bin/sh\necho "$1" > {shlex.quote(str(self.opened))}\n')
            (programs / name).chmod(0o755)
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(folder),
            "PATH": os.pathsep.join(map(str, [programs, PROGRAMS, Path(NODE).parent, "/usr/bin", "/bin"])),
            "BROWSER": str(programs / "browser"),
            "DISPLAY": ":99",  # Without one, some hosts open no browser.
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "DO_NOT_TRACK": "1",
        }
        assert (PROGRAMS / self.headless.split()[0]).exists(), "The pinned hosts are missing. Run `make test-hosts`."
        self.set_up(f"http://127.0.0.1:{self.port}")

    def add(self, snippet):
        """Do with a snippet what `config` tells the user to."""
        self.merge(json.loads(snippet))

    def merge(self, settings):
        self.file.write_text(json.dumps(merged(self.file.exists() and json.loads(self.file.read_text()), settings)))

    @contextmanager
    def start(self, command):
        with (self.project.parent / "output").open("w") as output:
            options = {"cwd": self.project, "env": self.env, "stdin": subprocess.DEVNULL}
            process = subprocess.Popen(["/bin/sh", "-c", command], stdout=output, stderr=output, **options)
            try:
                yield process
            finally:
                stop(process)

    def output(self):
        return (self.project.parent / "output").read_text()

    def shell(self, command):
        with self.start(command) as process:
            assert process.wait(TIMEOUT) == 0, self.output()

    @contextmanager
    def model(self, script):
        model = apis.Model(self.api, script)
        with serve_in_thread(model.app, port=self.port):
            yield model
        (self.project.parent / "model.json").write_text(json.dumps([model.seen, model.requests[-1:]], indent=1))

    def run(self, script):
        """Play a script without a terminal. Returns the model."""
        with self.model(script) as model:
            self.shell(self.headless)
        assert model.seen.keys() == script.keys(), self.output()
        return model

    @contextmanager
    def terminal(self, command):
        terminal = Terminal(self)
        terminal.tmux("new-session", "-d", "-x", "120", "-y", "50", f"{command}; sleep {TIMEOUT}")
        server = psutil.Process(int(terminal.tmux("display-message", "-p", "#{pid}")))
        try:
            yield terminal
        finally:
            processes = [*server.children(recursive=True), server]
            terminal.tmux("kill-server")
            for process in psutil.wait_procs(processes, timeout=3)[1]:
                process.kill()

    def log_in(self, server, consent):
        """`consent` plays the user's browser, from the address that the host opens."""
        with self.begin_login(server) as terminal:
            consent(wait_for(self.address, terminal.screen))
            terminal.expect(self.logged_in)

    def begin_login(self, server):
        return self.terminal(f"{self.login} {server}")

    def address(self):
        return self.opened.exists() and self.opened.read_text().strip()


class Terminal:
    def __init__(self, host):
        self.host = host

    def tmux(self, *arguments):
        command = ["tmux", "-f", os.devnull, "-S", "../tmux", *arguments]
        options = {"cwd": self.host.project, "env": self.host.env, "stdin": subprocess.DEVNULL}
        return subprocess.check_output(command, text=True, timeout=30, **options)

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def expect(self, text):
        return wait_for(lambda: text in (screen := self.screen()) and screen, self.screen)

    def press(self, *keys):
        for key in keys:
            time.sleep(0.7)  # Hosts take keys that come at once for pasted text.
            self.tmux("send-keys", key)


class ClaudeCode(Host):
    name, settings, api = "claude-code", ".claude.json", apis.Anthropic()
    interactive = "claude go --allowedTools mcp__probe mcp__local mcp__catalog mcp__account"
    headless = f"{interactive} -p"
    login, logged_in = "claude mcp login", "uthenticated"

    def set_up(self, url):
        off = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"]
        self.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", **dict.fromkeys(off, "1")}
        self.merge(
            {
                "hasCompletedOnboarding": True,
                "customApiKeyResponses": {"approved": ["dummy"]},
                "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
            }
        )

    def add(self, snippet):
        self.shell(snippet)


class Codex(Host):
    name, settings, api = "codex", ".codex/config.toml", apis.ResponsesWithCode()
    interactive, headless = "codex go", "codex exec --skip-git-repo-check go"
    login, logged_in = "codex mcp login", "Successfully"

    def set_up(self, url):
        self.env["MOCK_KEY"] = "dummy"
        self.file.write_text(f"""
model_provider = "mock"
check_for_update_on_startup = false
mcp_oauth_credentials_store = "file"
analytics.enabled = false
feedback.enabled = false
model_providers.mock = {{ name = "mock", base_url = "{url}/v1", env_key = "MOCK_KEY", wire_api = "responses" }}
projects."{self.project}".trust_level = "trusted"
""")

    def add(self, snippet):
        self.file.write_text(f'{self.file.read_text()}\n{snippet}\ndefault_tools_approval_mode = "approve"\n')


class CodexDirect(Codex):
    """With a model that it does not know, Codex offers tools as functions."""

    api, headless = apis.Responses(), "codex exec --skip-git-repo-check -m scripted go"


class GeminiCli(Host):
    name, settings, api = "gemini-cli", ".gemini/settings.json", apis.Gemini()
    interactive = "gemini -m gemini-2.5-pro --approval-mode yolo"
    headless = f"{interactive} -p go"
    logged_in = "Successfully"

    @contextmanager
    def begin_login(self, server):
        with self.terminal(self.interactive) as terminal:
            terminal.expect("Type your message")
            terminal.press("/mc")
            terminal.expect("Model Context Protocol")  # Until its commands are loaded, it sends them to the model.
            terminal.press(f"p auth {server} ", "Enter")
            terminal.expect("Do you want to continue?")
            terminal.press("Enter")
            yield terminal

    def set_up(self, url):
        on = ["GEMINI_CLI_NO_RELAUNCH", "GEMINI_FORCE_FILE_STORAGE"]
        self.env |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy", **dict.fromkeys(on, "true")}
        self.merge(
            {
                "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
                "privacy": {"usageStatisticsEnabled": False},
                "telemetry": {"enabled": False},
                "security": {"folderTrust": {"enabled": False}, "auth": {"selectedType": "gemini-api-key"}},
            }
        )


class Opencode(Host):
    name, settings, api = "opencode", ".config/opencode/opencode.json", apis.ChatCompletions()
    headless = "opencode run go"
    login, logged_in = "opencode mcp auth", "successful"

    def set_up(self, url):
        off = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "SHARE"]
        self.env |= {"npm_config_offline": "true", **{f"OPENCODE_DISABLE_{name}": "1" for name in off}}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
            "models": {"m": {"tool_call": True, "modalities": {"input": ["text", "image"], "output": ["text"]}}},
        }
        self.merge({"model": "mock/m", "provider": {"mock": provider}})


HOSTS = {
    "claude-code": ClaudeCode,
    "codex": Codex,
    "codex-direct": CodexDirect,
    "gemini-cli": GeminiCli,
    "opencode": Opencode,
}
