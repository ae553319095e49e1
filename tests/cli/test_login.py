"""`--login` and `logout`."""

import webbrowser

import httpx2
from typer.testing import CliRunner

from fastapi_mcp_server._cli.commands import app as cli
from tests.support.login import Host, build
from tests.support.servers import free_port, serve_in_thread


def run(*words):
    return CliRunner().invoke(cli, words, catch_exceptions=False)


def test_a_login_says_how_it_ended_and_can_be_ended(tmp_path, monkeypatch):
    port, decisions = free_port(), ["deny", "allow"]
    url = f"http://127.0.0.1:{port}/mcp"

    def browse(start):
        with httpx2.Client(trust_env=False, verify=False, follow_redirects=True) as http:
            Host(http).decide(http.get(start), decisions.pop(0))

    monkeypatch.setattr(webbrowser, "open", browse)
    monkeypatch.setattr("typer.get_app_dir", lambda name: str(tmp_path))
    app = build(f"sqlite:///{tmp_path}/logins.db", resource=url, user=lambda: "ada", scopes={})
    with serve_in_thread(app, port=port):
        assert f"its own URL, which is {url}" in run("list", url.replace("127.0.0.1", "localhost"), "--login").stderr
        denied = run("list", url, "--login")
        assert (denied.exit_code, "Access was denied" in denied.stderr, "--login" in denied.stderr) == (3, True, False)
        assert [run("call", url, "whoami", "--login").stdout for _ in range(2)] == ["ada\n"] * 2
        assert [run("logout", url).stderr for _ in range(2)] == ["Logged out.\n", f"You are not logged in at {url}.\n"]
        assert "No app is connected" in httpx2.get(url.replace("mcp", "oauth/connections"), trust_env=False).text
