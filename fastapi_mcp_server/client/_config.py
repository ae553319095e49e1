"""A server's settings, and reading them from the configuration files of VS Code, Cursor, Claude and other hosts."""

import codecs
import json
import os
import re
import shlex
import tomllib
from collections import Counter
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self

import json5
from dotenv import dotenv_values
from mcp import StdioServerParameters
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from .._log import logger
from ._targets import check_url

Source = str | os.PathLike[str] | Mapping[str, Any]

# Keys of an entry, and transports, are compared in lower case and without "_" or "-".
_SYNONYMS = {
    **dict.fromkeys(("httpurl", "serverurl"), "url"),
    **dict.fromkeys(("type", "transporttype"), "transport"),
    "httpheaders": "headers",
    "environment": "env",
}
_TRANSPORTS = {
    **dict.fromkeys(("stdio", "local", "remote"), "auto"),
    **dict.fromkeys(("streamablehttp", "streamable"), "http"),
}
_ALLOW_LISTS = ("enabledtools", "includetools", "allowedtools", "tools")
_DENY_LISTS = ("disabledtools", "excludetools", "blockedtools", "deniedtools")
_GRANTS = ("alwaysallow", "autoapprove")  # Ignoring a grant is safe: the call still needs approval.
_NO_RESTRICTION = re.compile("timeout|prefix|parallel|maxbytes|approvalmode")
_RESTRICTION = re.compile("tool|allow|den[iy]|block|exclu|inclu|permission|polic")
_UNSUPPORTED = ("headershelper", "httpheadershelper", "authprovidertype", "sandboxenabled", "environmentid")
_DEFAULTS = {"authprovidertype": "dynamic_discovery", "environmentid": "local"}
_FLAG = TypeAdapter(bool)

_PLACEHOLDER = re.compile(
    r"\$\{(?:env:|input:)?(?P<name>[\w./:-]+?)(?::-(?P<default>[^}]*))?\}"
    r"|\{env:(?P<opencode>\w+)\}|\{file:(?P<file>[^{}]+)\}"
    r"|(?:^|(?<=Bearer ))\$(?P<bare>[A-Z_][A-Z0-9_]*)(?=$|/)"  # Elsewhere, "$" may be part of a password or script.
)
_GEMINI_PLACEHOLDER = re.compile(rf"{_PLACEHOLDER.pattern}|\$(?P<inner>\w+)")
_SHELL = re.compile(r"(?:.*/)?(?:ba|da|z)?sh")
_FOLDER_VARIABLES = (
    *("workspaceFolder", "workspaceRoot", "workspacePath", "extensionPath"),
    *("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT", "CURSOR_PLUGIN_ROOT"),
)
_COMMENT_OR_STRING = re.compile(r"""//.*|/\*(?s:.*?)\*/|(["'])(?:\\["'\\/bfnrtu]|(?!\1)[^\\\n])*(?:\1|(?P<stray>\\))""")


class McpServerConfig(BaseModel):
    """One server of an `McpToolset`. It holds no tokens, unless you put them in `headers` or `env`.

    ```python
    McpServerConfig(id="helpdesk", url="https://example.com/mcp", auth="oauth", disabled_tools=["delete_ticket"])
    ```
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    id: str = Field(min_length=1)
    """The prefix of the server's tool names."""
    name: str | None = None
    """A display name."""
    url: str | None = Field(default=None, repr=False)  # Keys are often put in a URL or among the arguments.
    transport: Literal["auto", "http", "sse"] = "auto"
    mode: Literal["auto", "legacy"] = "auto"
    """`"legacy"` is for an old server that ignores `server/discover` instead of refusing it."""
    headers: dict[str, str] = Field(default={}, repr=False)
    command: str | None = Field(default=None, min_length=1)
    args: list[str] = Field(default=[], repr=False)
    env: dict[str, str] = Field(default={}, repr=False)
    cwd: str | None = None
    enabled: bool = True
    auth: Literal["none", "token", "oauth", "auto"] = "none"
    """Whether to use the toolset's `tokens` or its `oauth`. `"auto"` uses its `oauth` if it has one."""
    approval: Literal["always", "never", "unless_read_only"] = "unless_read_only"
    """Which calls need approval. The server itself declares which of its tools are read-only."""
    disabled_tools: list[str] = []
    """Tools that are neither listed nor called, by the server's own names. `*` matches any text."""
    enabled_tools: list[str] | None = None
    """If set, the only tools that are listed and called. `disabled_tools` still applies."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("A server has either a url or a command.")
        if self.url is not None:
            check_url(self.url)
        elif self.headers or self.auth != "none":
            raise ValueError("A command takes no headers or auth. Pass its credentials in env.")
        return self

    @classmethod
    def load(cls, source: Source, *, variables: Mapping[str, str] | None = None) -> list[Self]:
        """Read a host's configuration, such as `.vscode/mcp.json`, from a path or as parsed JSON or TOML.

        An entry that cannot be used is logged and left out. `ValueError` is raised if the file cannot be parsed, or if
        none of its entries can be used. Load only files that you trust, since an entry can name any command.

        Args:
            source: The file's path, or its content as a dict.
            variables: The values of `${NAME}` and `${input:name}`. Default: the environment.
        """
        configs: list[Self] = []
        read_servers(source, variables, lambda fields: configs.append(cls(**fields)))
        return configs


def allows_tool(config: McpServerConfig, name: str) -> bool:
    def matches(patterns: list[str]) -> bool:
        return name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)

    return (config.enabled_tools is None or matches(config.enabled_tools)) and not matches(config.disabled_tools)


def client_options(config: McpServerConfig, credentials: Mapping[str, str]) -> dict[str, Any]:
    """The arguments of `McpClient` for a server. `credentials` are headers for a URL, and variables for a command."""
    if config.command:
        env = {**config.env, **credentials}
        command = StdioServerParameters(command=config.command, args=config.args, env=env, cwd=config.cwd)
        return {"target": command, "mode": config.mode}
    replaced = {name.lower() for name in credentials}
    headers = {name: value for name, value in config.headers.items() if name.lower() not in replaced}
    headers.update(credentials)
    return {"target": config.url, "headers": headers, "transport": config.transport, "mode": config.mode}


def read_servers(
    source: Source, variables: Mapping[str, str] | None, add: Callable[[dict[str, Any]], None]
) -> dict[str, ValueError]:
    """Call `add` with each entry's `McpServerConfig` fields. Returns, by server id, why the other entries failed."""
    file = _ConfigFile(source, os.environ if variables is None else variables)
    errors = {}
    for id_ in file.entries:
        try:
            add({"id": id_, **file.fields(id_)})
        except (ValueError, TypeError, OSError) as error:
            reason = str(error)
            if isinstance(error, ValidationError):
                problems = [(*map(str, e["loc"]), e["msg"].removeprefix("Value error, ")) for e in error.errors()]
                reason = "; ".join(map(": ".join, problems))
            errors[id_] = ValueError(f"{file.name}: server {id_!r} cannot be used. {reason}")
    if errors and len(errors) == len(file.entries):
        raise ValueError("\n".join(map(str, errors.values())))
    for problem in errors.values():
        logger.warning("An MCP server is left out. %s", problem)
    return errors


class _ConfigFile:
    """One file's server entries, and the translation of each into the fields of `McpServerConfig`."""

    def __init__(self, source: Source, variables: Mapping[str, str]) -> None:
        self._folder = self._own_folder = Path.cwd()
        self._placeholder, self._is_literal = _PLACEHOLDER, False
        if isinstance(source, Mapping):
            self.name, self._document = "The configuration", source
        else:
            path = Path(source).expanduser().absolute()
            self._is_literal = path.suffix.lower() == ".toml"  # Codex expands nothing.
            parse = _parse_toml if self._is_literal else _parse
            self.name, self._document, self._own_folder = (
                str(source),
                parse(path.read_bytes(), str(source)),
                path.parent,
            )
            if path.parent.name == ".gemini" or path.name == "gemini-extension.json":
                self._placeholder = _GEMINI_PLACEHOLDER
            # `.vscode/mcp.json` and its like describe the folder above.
            self._folder = path.parents[1] if path.parent.name.startswith(".") else path.parent
        self.entries = self._find_entries()
        inputs = [item for item in self._lists("inputs", "mcp.inputs") if isinstance(item, Mapping)]
        self._variables = {
            **{str(item.get("id")): item["default"] for item in inputs if "default" in item},
            **dict.fromkeys(_FOLDER_VARIABLES, str(self._folder)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": self._folder.name,
            "userHome": os.path.expanduser("~"),
            **variables,
        }

    def _get(self, path: str) -> Any:
        value: Any = self._document
        for key in path.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    def _lists(self, *paths: str) -> list[Any]:
        return [item for path in paths for item in _as_list(self._get(path))]

    def _find_entries(self) -> dict[str, Any]:
        wrappers = ("mcpServers", "mcp_servers", "servers", "mcp.servers")
        found = [value for value in map(self._get, wrappers) if isinstance(value, Mapping) and not _is_server(value)]
        for section in (self._get("mcp"), self._document):  # opencode's servers, or a plugin's at the top level.
            if not found and isinstance(section, Mapping) and any(map(_is_server, section.values())):
                found = [{id_: entry for id_, entry in section.items() if isinstance(entry, Mapping)}]
        if not found:
            raise ValueError(f'{self.name} has no servers. Expected {{"mcpServers": {{"<id>": {{"url": ...}}}}}}.')
        return {id_: entry for section in reversed(found) for id_, entry in section.items()}

    def fields(self, id_: str) -> dict[str, Any]:
        """Raises `ValueError` for an entry that cannot be used as its author meant."""
        if not isinstance(self.entries[id_], Mapping):
            raise ValueError("It must be an object with a url or a command.")
        entry = _normalize(self.entries[id_])
        fields: dict[str, Any] = {key: entry[key] for key in ("name", "mode", "approval") if key in entry}
        if transport := _fold(entry.get("transport", "http" if "httpurl" in entry else "")):
            fields["transport"] = _TRANSPORTS.get(transport, transport)
        fields |= self._restrictions(id_, entry)
        fields["auth"], oauth = entry.get("auth", "none"), entry.get("oauth", entry.get("auth"))
        if oauth is True:
            oauth = {}
        if isinstance(oauth, Mapping) and _fold(oauth.get("type", "oauth")) == "oauth" and "token" not in oauth:
            if fields["auth"] not in ("oauth", "token"):
                fields["auth"] = "none" if oauth.get("enabled") is False or "url" not in entry else "auto"
            if unread := sorted(oauth.keys() - {"type", "enabled"}):
                logger.warning("%s: server %r: give %s to OAuth(settings=...) instead.", self.name, id_, unread)
        return fields | self._connection(entry, keep_unknown=fields["enabled"] is False)

    def _connection(self, entry: dict[str, Any], *, keep_unknown: bool) -> dict[str, Any]:
        variables = dict(self._variables)
        # The script of `sh -c` can have variables of its own.
        args = _as_list(entry.get("args")) if _SHELL.fullmatch(str(entry.get("command"))) else []
        scripts = [script for flag, script in pairwise(args) if re.fullmatch("-[a-z]*c", str(flag))]

        def look_up(match: re.Match[str]) -> str:
            if match["file"]:
                file = self._own_folder / os.path.expanduser(match["file"])
                return match[0] if keep_unknown else file.read_text(encoding="utf-8-sig").strip()
            if inner := match.groupdict().get("inner"):
                return str(variables.get(inner, match[0]))
            name = match["name"] or match["opencode"] or match["bare"]
            value = variables.get(name) if match["default"] is None else variables.get(name) or match["default"]
            is_for_shell = match[0] in (f"${name}", f"${{{name}}}") and match.string in scripts
            if value is None and not keep_unknown and not is_for_shell:
                raise ValueError(f"The variable {match[0]} has no value. Set {name}, or pass it in variables=.")
            return match[0] if value is None else str(value)

        def expand(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: expand(item) for key, item in value.items() if item is not None}
            if isinstance(value, list | tuple):
                return list(map(expand, value))
            if isinstance(value, int | float):
                return json.dumps(value)
            return self._placeholder.sub(look_up, value) if isinstance(value, str) and not self._is_literal else value

        env = expand(entry.get("env", {}))
        if isinstance(env, dict):
            passed = (
                item.get("name") if isinstance(item, Mapping) else item for item in _as_list(entry.get("envvars"))
            )
            env = {name: variables[name] for name in passed if name in variables} | env
            if "envfile" in entry and not keep_unknown:
                with (self._folder / expand(entry["envfile"])).open(encoding="utf-8-sig") as file:
                    env = {key: value for key, value in dotenv_values(stream=file).items() if value is not None} | env
            variables |= env  # A shell command in `args` may use the entry's own variables.
        fields = {"env": env, **expand({key: entry.get(key) for key in ("url", "headers", "command", "args", "cwd")})}
        named = dict(entry.get("envhttpheaders", {})).items()
        headers = {header: variables[name] for header, name in named if variables.get(name)}
        if name := entry.get("bearertokenenvvar"):
            headers["Authorization"] = _PLACEHOLDER.sub(look_up, f"Bearer ${{{name}}}")
        return {**fields, "headers": {**fields.get("headers", {}), **headers}}

    def _restrictions(self, id_: str, entry: dict[str, Any]) -> dict[str, Any]:
        """What the entry and the rest of the file forbid."""
        # Codex's `tools` has settings by tool, where other hosts have a list.
        by_tool = entry.pop("tools") if isinstance(entry.get("tools"), Mapping) else {}
        if not all(isinstance(settings, Mapping) for settings in by_tool.values()):
            raise ValueError("`tools` must be a list of names, or a table of settings for each tool.")
        modes = [entry.get("defaulttoolsapprovalmode"), *(each.get("approval_mode") for each in by_tool.values())]
        allowed = [_as_list(entry[key]) for key in _ALLOW_LISTS if key in entry]
        if len(allowed) > 1:
            raise ValueError("It has more than one list of allowed tools. Keep one.")
        rules = {"deny": self._lists("excludeTools", "tools.exclude", "permissions.deny")}
        rules["ask"] = self._lists("permissions.ask")
        for setting in map(self._get, ("tools", "permission")):  # opencode: one rule for all, or a rule per pattern.
            section = setting if isinstance(setting, Mapping) else {"*": setting}
            rules["deny"] += [pattern for pattern, rule in section.items() if rule in (False, "deny")]
            rules["ask"] += [pattern for pattern, rule in section.items() if rule == "ask"]
        denied = [name for key in _DENY_LISTS for name in _as_list(entry.get(key))]
        denied += [name for name, settings in by_tool.items() if not _flag(settings, "enabled", True)]
        # Gemini CLI's rules can name a tool without its server.
        denied += [*self._lists("excludeTools", "tools.exclude"), *_tool_patterns(id_, rules["deny"])]
        excluded = self._lists("mcp.excluded", "excludeMCPServers", "disabledMcpServers", "disabledMcpjsonServers")
        allow_lists = [found for path in ("mcp.allowed", "allowMCPServers") if (found := self._get(path)) is not None]
        is_off = id_ in excluded or any(id_ not in _as_list(ids) for ids in allow_lists)
        return {
            "enabled": _flag(entry, "enabled", True) and not _flag(entry, "disabled", False) and not is_off,
            "enabled_tools": allowed[0] if allowed else None,
            "disabled_tools": denied,
            **({"approval": "always"} if "prompt" in modes or _tool_patterns(id_, rules["ask"]) else {}),
        }


def _flag(settings: Mapping[str, Any], key: str, default: bool) -> bool:
    try:
        return _FLAG.validate_python(settings.get(key, default))
    except ValidationError:
        raise ValueError(f"{key!r} must be true or false.") from None


def _parse_toml(data: bytes, file: str) -> Any:
    try:
        return tomllib.loads(_decode(data, file))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{file}: this is not valid TOML. {error}.") from None


def _parse(data: bytes, file: str) -> Any:
    repeated: set[str] = set()

    def to_dict(pairs: Any) -> dict[str, Any]:
        if len(unique := dict(pairs)) < len(pairs):
            repeated.update(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        return unique

    try:
        document = json.loads(data, object_pairs_hook=to_dict)  # json5 takes seconds for a large `~/.claude.json`.
    except ValueError:
        document = _parse_json5(data, file, to_dict)
    if repeated:
        logger.warning("%s repeats the keys %s. The last value of each is used.", file, sorted(repeated))
    return document


def _decode(data: bytes, file: str) -> str:
    try:
        # Windows PowerShell redirects output as UTF-16.
        return data.decode("utf-16" if data.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{file}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None


def _parse_json5(data: bytes, file: str, to_dict: Callable[[Any], dict[str, Any]]) -> Any:
    text = _decode(data, file)
    document, problem, position = json5.parse(text or " ", object_pairs_hook=to_dict)
    # JSON5 drops an unknown escape's backslash, which would turn "C:\Users" into "C:Users".
    if stray := next((match for match in _COMMENT_OR_STRING.finditer(text) if match["stray"]), None):
        problem, position = "Write a backslash twice", stray.end()
    elif problem:
        problem = f"Unexpected {repr(text[position]) if text[position:] else 'end of file'}"
    if problem:
        line = text.count("\n", 0, position) + 1
        raise ValueError(f"{file}, line {line}: this is not valid JSON. {problem}.")
    return json.loads(json.dumps(document))  # Joins escaped surrogate pairs, which json5 leaves apart.


def _normalize(written: Mapping[str, Any]) -> dict[str, Any]:
    """The entry with one spelling for each key, and its command split from the arguments."""
    entry: dict[str, Any] = {}
    for key, value in written.items():
        name = _fold(key)
        if value is None or value == _DEFAULTS.get(name) or (value == "" and name == "url"):
            continue
        is_unknown_rule = _RESTRICTION.search(name) and name not in (*_ALLOW_LISTS, *_DENY_LISTS, *_GRANTS)
        if value and (name in _UNSUPPORTED or (is_unknown_rule and not _NO_RESTRICTION.search(name))):
            raise ValueError(f"{key!r} is not supported, and ignoring it would change what the server may do.")
        entry[name] = value
    entry |= {name: entry[synonym] for synonym, name in _SYNONYMS.items() if synonym in entry}
    if isinstance(init := entry.get("requestinit"), Mapping):
        entry.setdefault("headers", init.get("headers"))
    command = entry.get("command")
    if isinstance(command, str) and not entry.get("args") and re.match(r"[\w-]+ ", command):
        command = shlex.split(command, posix=os.name != "nt")  # Cursor takes a whole command line.
    if isinstance(command, list) and command:
        entry |= {"command": command[0], "args": [*command[1:], *_as_list(entry.get("args"))]}
    return entry


def _tool_patterns(id_: str, rules: list[Any]) -> list[str]:
    """Of rules like `mcp__github__delete_*` or `github_*`, those for this server, as patterns for its tools' names."""
    prefix = re.compile(rf"(?:mcp__?)?(?:{re.escape(id_)}|\*)(?:__?|$|(?=\*))")
    patterns = []
    for rule in map(str, rules):
        if "*" in rule and fnmatchcase(id_, rule):
            patterns.append("*")
        elif match := prefix.match(rule):
            patterns.append(rule[match.end() :] or "*")
    return patterns


def _fold(text: object) -> str:
    return re.sub("[_-]", "", str(text).lower())


def _is_server(entry: object) -> bool:
    keys = ("url", "httpurl", "serverurl", "command")
    return isinstance(entry, Mapping) and any(_fold(k) in keys and isinstance(v, str | list) for k, v in entry.items())


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
