"""Hosts' configuration files. They are only parsed: no server is started or contacted."""

import json

import pytest

from fastapi_mcp_server.client import McpServerConfig

URL = "https://wiki.example/mcp"
REMOTE = {"url": URL}
EDITED = """{
  // Kept in C:\\Users, next to "the other one
  "servers": {
    /* staging */
    "wiki": {"url": "https://wiki.example/mcp", "name": "Café \\ud83d\\ude00",},
  },
}"""


def load(document, **variables):
    return {config.id: config for config in McpServerConfig.load(document, variables=variables)}


def changed_fields(entry, **variables):
    return load({"mcpServers": {"wiki": entry}}, **variables)["wiki"].model_dump(exclude_defaults=True, exclude={"id"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_with_comments_and_trailing_commas_is_read(tmp_path, encoding):
    (tmp_path / "mcp.json").write_text(EDITED, encoding=encoding, newline="\r\n")
    assert load(tmp_path / "mcp.json") == {"wiki": McpServerConfig(id="wiki", url=URL, name="Café 😀")}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{\n/* a\nb */ "a": 1\n"b": 2}', "line 4: .*Unexpected '\"'"),
        (b'{"a": {\n', "line 2: .*end of file"),
        (b"", "line 1: .*end of file"),
        (b'{\n"a": {"command": "C:\\Users\\tom.exe"}}', "line 2: .*backslash twice"),
        (b'{\n"caf\xe9": 1}', "line 2: .*UTF-8"),
        (b"[]", "has no servers"),
    ],
)
def test_an_unreadable_file_is_named_with_the_line(tmp_path, content, words):
    (tmp_path / "mcp.json").write_bytes(content)
    with pytest.raises(ValueError, match=rf"mcp\.json.*{words}"):
        load(tmp_path / "mcp.json")


def test_a_repeated_key_is_reported(tmp_path, caplog):
    (tmp_path / "mcp.json").write_text('{"a": {"command": "old"}, "a": {"command": "new"}}')
    assert load(tmp_path / "mcp.json")["a"].command == "new" and "repeats the keys ['a']" in caplog.text


@pytest.mark.parametrize("path", ["", "mcpServers", "servers", "mcp", "mcp.servers"])
def test_servers_are_found_where_each_host_keeps_them(path):
    document = {"wiki": REMOTE}
    for key in filter(None, reversed(path.split("."))):
        document = {key: document}
    assert list(load({"$schema": "x", **document})) == ["wiki"]


@pytest.mark.parametrize(
    ("entry", "fields"),
    [
        ({"serverUrl": URL, "headers": None, "timeout": 5, "trust": True, "alwaysAllow": ["a"]}, REMOTE),
        ({"httpUrl": URL}, {**REMOTE, "transport": "http"}),
        ({"URL": URL, "type": "Streamable_HTTP"}, {**REMOTE, "transport": "http"}),
        ({**REMOTE, "transportType": "sse"}, {**REMOTE, "transport": "sse"}),
        ({**REMOTE, "type": "remote", "oauth": False}, REMOTE),
        ({**REMOTE, "oauth": {"enabled": False}}, REMOTE),
        ({**REMOTE, "oauth": {"clientId": "a"}}, {**REMOTE, "auth": "auto"}),
        ({**REMOTE, "auth": {"CLIENT_ID": "a"}}, {**REMOTE, "auth": "auto"}),
        ({**REMOTE, "auth": "token", "oauth": {}}, {**REMOTE, "auth": "token"}),
        ({"command": "a", "oauth": True}, {"command": "a"}),
        ({"command": "sh", "args": ["-c", "D=a; ${D} ${KEY}"]}, {"command": "sh", "args": ["-c", "D=a; ${D} k"]}),
        ({**REMOTE, "requestInit": {"headers": {"A": 1}}}, {**REMOTE, "headers": {"A": "1"}}),
        ({**REMOTE, "bearer_token_env_var": "KEY"}, {**REMOTE, "headers": {"Authorization": "Bearer k"}}),
        ({"type": "local", "command": ["npx", "a"]}, {"command": "npx", "args": ["a"]}),
        ({"command": "npx -y wiki"}, {"command": "npx", "args": ["-y", "wiki"]}),
        ({"command": "/My Tools/wiki", "args": [80]}, {"command": "/My Tools/wiki", "args": ["80"]}),
        ({"command": "a", "env": {"N": 1, "B": True, "X": None}}, {"command": "a", "env": {"N": "1", "B": "true"}}),
    ],
)
def test_each_hosts_spelling_is_read(entry, fields):
    assert changed_fields(entry, KEY="k") == fields


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((text, "k") for text in ("${KEY}", "${env:KEY}", "${input:KEY}", "{env:KEY}", "$KEY", "${KEY:-other}")),
        ("${UNSET:-a:b}/${EMPTY:-c}${EMPTY}${UNSET:-}", "a:b/c"),
        ("Bearer $KEY", "Bearer k"),
        ("${NESTED}", "${KEY}"),
        ("echo ${OWN}", "echo mine"),
        *((text, text) for text in ("pa$KEY", "echo $KEY ${f%.txt}")),
    ],
)
def test_variables_are_expanded_once(written, value):
    entry = {"command": "a", "args": [written], "env": {"OWN": "mine"}}
    assert changed_fields(entry, KEY="k", EMPTY="", NESTED="${KEY}")["args"] == [value]


def test_the_environment_the_workspace_inputs_and_an_env_file_give_values(tmp_path, monkeypatch):
    monkeypatch.setenv("WIKI_KEY", "k")
    entry = {"command": "${workspaceFolder}/a", "args": ["${input:site}", "${WIKI_KEY}"], "envFile": ".env"}
    document = {"inputs": [{"id": "site", "default": "eu"}], "servers": {"a": {**entry, "env": {"B": "entry"}}}}
    (tmp_path / ".env").write_text("A='from file'\nB=file\n")
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".vscode/mcp.json").write_text(json.dumps(document))
    (config,) = McpServerConfig.load(tmp_path / ".vscode/mcp.json")
    assert (config.command, config.args, config.env) == (f"{tmp_path}/a", ["eu", "k"], {"A": "from file", "B": "entry"})


CODEX = """
model = "any"

[mcp_servers.files]
command = "npx"
args = ["files", "${KEPT}"]
env_vars = ["KEY", "UNSET", { name = "OTHER" }]
tool_timeout_sec = 30
supports_parallel_tool_calls = true
default_tools_approval_mode = "approve"
env = { MODE = "$FAST" }

[mcp_servers.wiki]
url = "https://wiki.example/mcp"
bearer_token_env_var = "KEY"
http_headers = { A = "a" }
env_http_headers = { B = "OTHER", C = "UNSET" }
enabled_tools = ["read", "drop"]

[mcp_servers.wiki.tools.drop]
approval_mode = "prompt"
"""


def test_codexs_toml_is_read(tmp_path):
    (file := tmp_path / "config.toml").write_text(CODEX, encoding="utf-8-sig", newline="\r\n")
    files, wiki = load(file, KEY="k", OTHER="o").values()
    env, headers = {"KEY": "k", "OTHER": "o", "MODE": "$FAST"}, {"A": "a", "B": "o", "Authorization": "Bearer k"}
    assert files == McpServerConfig(id="files", command="npx", args=["files", "${KEPT}"], env=env)
    assert wiki == McpServerConfig(
        id="wiki", url=URL, headers=headers, enabled_tools=["read", "drop"], approval="always"
    )
    file.write_text("[mcp_servers.a]\ncommand = npx")
    with pytest.raises(ValueError, match=r"config\.toml: this is not valid TOML.*line 2"):
        load(file)


def test_opencode_reads_a_value_from_a_file(tmp_path):
    (tmp_path / "key").write_text("k\n")
    entry = {"type": "remote", "url": URL, "headers": {"Authorization": "Bearer {file:./key}"}}
    (tmp_path / "opencode.json").write_text(json.dumps({"mcp": {"wiki": entry}}))
    assert load(tmp_path / "opencode.json")["wiki"].headers == {"Authorization": "Bearer k"}


def test_gemini_clis_variables_can_stand_inside_a_value(tmp_path):
    entry = {"httpUrl": f"{URL}?key=$KEY&price=$5", "authProviderType": "dynamic_discovery"}
    (tmp_path / ".gemini").mkdir()
    (tmp_path / ".gemini/settings.json").write_text(json.dumps({"mcpServers": {"wiki": entry}}))
    assert load(tmp_path / ".gemini/settings.json", KEY="k")["wiki"].url == f"{URL}?key=k&price=$5"


def test_a_disabled_server_needs_no_variables():
    assert not load({"a": {"command": "${UNSET}", "envFile": "missing", "disabled": True}})["a"].enabled


@pytest.mark.parametrize(
    ("entry", "settings", "fields"),
    [
        ({"disabled": "false"}, {}, {}),
        ({"disabled": "True"}, {}, {"enabled": False}),
        ({"enabled": "false"}, {}, {"enabled": False}),
        ({"includeTools": []}, {}, {"enabled_tools": []}),
        ({"tools": "*"}, {}, {"enabled_tools": ["*"]}),
        ({"disabledTools": ["a"], "excludeTools": ["b"]}, {}, {"disabled_tools": ["a", "b"]}),
        ({}, {"excludeTools": ["drop"]}, {"disabled_tools": ["drop"]}),
        ({}, {"permissions": {"deny": ["Read", "mcp__wiki__drop", "mcp__wikis__a"]}}, {"disabled_tools": ["drop"]}),
        ({}, {"permissions": {"deny": ["mcp__wiki"]}}, {"disabled_tools": ["*"]}),
        ({}, {"permissions": {"deny": ["mcp__*"]}}, {"disabled_tools": ["*"]}),
        ({}, {"tools": {"wiki_drop*": False, "wiki_read": True}}, {"disabled_tools": ["drop*"]}),
        ({}, {"permission": {"wi*": "deny"}}, {"disabled_tools": ["*"]}),
        ({}, {"permission": "deny"}, {"disabled_tools": ["*"]}),
        ({"approval": "never"}, {"permissions": {"ask": ["mcp__wiki__read"]}}, {"approval": "always"}),
        ({}, {"mcp": {"allowed": ["other"]}}, {"enabled": False}),
        ({}, {"mcp": {"allowed": ["wiki"], "excluded": ["other"]}}, {}),
        ({}, {"mcp": {"excluded": ["wiki"]}}, {"enabled": False}),
        ({}, {"disabledMcpjsonServers": ["wiki"]}, {"enabled": False}),
    ],
)
def test_restrictions_are_kept(entry, settings, fields):
    config = load({"mcpServers": {"wiki": {**REMOTE, **entry}}, **settings})["wiki"]
    assert config == McpServerConfig(id="wiki", url=URL, **fields)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("text", "must be an object"),
        ({**REMOTE, "disabled": "later"}, "'disabled' must be true or false"),
        ({**REMOTE, "http_headers_helper": "get-key"}, "'http_headers_helper' is not supported"),
        ({"url": ""}, "either a url or a command"),
        ({"url": "https://${input:site}.example"}, "${input:site} has no value"),
        ({**REMOTE, "type": "ws"}, "transport"),
        ({**REMOTE, "toolFilter": {"allow": ["a"]}}, "'toolFilter' is not supported"),
        ({**REMOTE, "headersHelper": "get-key"}, "'headersHelper' is not supported"),
        ({**REMOTE, "tools": ["a"], "includeTools": ["b"]}, "more than one list"),
        ({**REMOTE, "auth": {"type": "bearer", "token": "hunter2"}}, "auth"),
        ({"command": "a", "envFile": "missing.env"}, "missing.env"),
    ],
)
def test_an_unusable_entry_is_named_and_costs_no_other(tmp_path, caplog, entry, words):
    (tmp_path / "mcp.json").write_text(json.dumps({"servers": {"bad": entry, "good": REMOTE}}))
    assert list(load(tmp_path / "mcp.json")) == ["good"]
    (message,) = caplog.messages
    assert f"{tmp_path / 'mcp.json'}: server 'bad'" in message and words in message and "hunter2" not in message
