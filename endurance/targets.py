"""What the fuzzer feeds, and what must hold for any input. A target raises only when the package is wrong."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace

from fastapi_mcp_server import Limits, McpError
from fastapi_mcp_server._call.keys import ForeignKey, KeyRing, Refused
from fastapi_mcp_server._call.methods.lists import _cursor_at, _offset
from fastapi_mcp_server._catalog.uri_template import Uri, UriTemplate, canonical
from fastapi_mcp_server._features.localization.translations import accepted_languages, best_match
from fastapi_mcp_server._features.skills.frontmatter import read_frontmatter
from fastapi_mcp_server._protocol import client, codec, param_headers
from fastapi_mcp_server._protocol.versions import ProtocolVersion

from . import exchanges


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    modules: list[str]
    """Where its parsers are. The share of their statements that ran is reported."""
    is_json: bool = False


def header_value(data: bytes) -> None:
    text = data.decode(errors="replace")
    assert best_match(accepted_languages(text), ["en", "zh-Hant"]) in (None, "en", "zh-Hant")
    param_headers.check_header(
        {b"mcp-name": param_headers.encode_value(text).encode()}, b"mcp-name", text, required=True
    )


def _header_values() -> list[bytes]:
    return [b"de-CH, zh;q=0.8, en_GB; q=0.", b"=?base64?ZXU=?=", " é".encode()]


def uri_template(data: bytes) -> None:
    """A template, and on the next line a URI."""
    text, _, uri = data.decode(errors="replace").partition("\n")
    spelled = canonical(uri)
    assert canonical(spelled) == spelled, "canonical() is not idempotent"
    try:
        template = UriTemplate(text)
    except ValueError as error:
        assert type(error) is ValueError, error
        return
    if (values := template.match(Uri(uri))) is not None:
        assert set(template.variables) - set(template.optional) <= values.keys() <= set(template.variables)
        for value in values.values():
            assert "\0" not in value and ".." not in value.replace("\\", "/").split("/"), value


def _uri_templates() -> list[bytes]:
    return [b"a://{x}/{+p}.{e}{?q,r}\na://1/b/%2e./c.txt?q=%C3%A9&r=2", b"a:{x}-{y}\na:%7e-%41", b"a://b\na://b"]


_ITEMS = [SimpleNamespace(key=f"tool{number}") for number in range(5)]


def cursor(data: bytes) -> None:
    for text in (data.decode(errors="replace"), codec.to_token(data)):
        for items in (_ITEMS, _ITEMS[2:], []):
            with suppress(McpError):
                assert 0 <= _offset(text, b"tools", items) <= len(items)


def _cursors() -> list[bytes]:
    made = [_cursor_at(offset, b"tools", _ITEMS) for offset in (1, 4)]
    return [*(text.encode() for text in made), *map(codec.from_token, made)]


def session_id(data: bytes) -> None:
    """As an id, as an id's payload, and as the capabilities of a handshake, whose id must read back."""
    client.parse_session_id(data)
    client.parse_session_id(b"s1.%b.worker.nonce" % codec.to_token(data).encode())
    try:
        declared = codec.load(data, Limits().max_json_depth)
    except ValueError:
        return
    if isinstance(declared, dict):
        made = client.new_session_id(ProtocolVersion.V2025_11_25, declared, declared, "worker")
        session = client.parse_session_id(made.encode())
        assert session is not None, "a new session id does not read back"
        for name in ("roots", "sampling.tools", "elicitation.form", "elicitation.url"):
            client.supports(session.capabilities, session.version, name)


def _session_ids() -> list[bytes]:
    declared = {"name": "a", "elicitation": {"url": {}}, "sampling": {"tools": [1.5, None]}}
    large = {"version": "\x01" * 64, "roots": {f"key{number}": {"a": True} for number in range(70)}}
    return [
        exchanges.session_of("2025-03-26").encode(),
        b'["2025-11-25",{},{}]',
        json.dumps(declared).encode(),
        json.dumps(large).encode(),
    ]


_KEYS = KeyRing(exchanges.KEY)


def sealed_state(data: bytes) -> None:
    """Nothing opens but what was sealed, spelled as it was, under the same binding."""

    async def opens(token: str, binding: bytes) -> bool:
        with suppress(Refused, ForeignKey):
            await _KEYS.unseal(token, binding)
            return True
        return False

    async def check() -> None:
        text, token = data.decode(errors="replace"), await _KEYS.seal(data, b"ada")
        assert await _KEYS.unseal(token, b"ada") == data
        assert data == b"ada" or not await opens(token, data)
        at = data[0] % len(token) if data else 0
        for altered in (text, token + text, token[:at] + text[1:] + token[at + 1 :]):
            assert altered == token or not await opens(altered, b"ada"), altered

    exchanges.runner().run(check())


def _sealed_states() -> list[bytes]:
    return [f"v1.{_KEYS.key_ids[0]}.{'A' * 56}".encode(), b"v1.~abc.AAAA", b"\x20="]


def front_matter(data: bytes) -> None:
    """Either an error with the file and the line, or fields that JSON can carry."""
    for text in (data, b"---\nname: a\ndescription: b\n%b\n---\n" % data):
        try:
            fields = read_frontmatter(text, "SKILL.md")
        except ValueError as error:
            assert str(error).startswith("SKILL.md, line "), error
        else:
            assert json.loads(codec.dump(fields)) == fields


def _front_matters() -> list[bytes]:
    return [
        b"---\r\nname: a-b\r\ndescription: >-\r\n  Text.\r\nmetadata:\r\n  k: 'v'\r\n---\r\nBody",
        b'x: [1, 0x1F, 0o7, -1.5e3, .inf, ~, true, {k: "\\u00e9\\U0001F600"}]\n? y\n: &a !t z\nz: *a',
        b"license: |\n  MIT\n...\n%YAML 1.2",
    ]


_ENVELOPE = ["_protocol/jsonrpc", "_protocol/codec", "_call/serve", "_call/tools", "_schema/arguments"]
_ENVELOPE += ["_call/methods/completion", "_call/methods/handshake", "_features/subscriptions/feature"]
_HEADERS = ["_transport/request", "_transport/origin", "_transport/endpoint", "_protocol/param_headers"]

TARGETS = {
    "envelope": Target(exchanges.envelope, exchanges.envelope_seeds, _ENVELOPE, is_json=True),
    "headers": Target(exchanges.headers, exchanges.header_seeds, _HEADERS, is_json=True),
    "header-value": Target(header_value, _header_values, ["_features/localization/locales"]),
    "uri-template": Target(uri_template, _uri_templates, ["_catalog/uri_template"]),
    "cursor": Target(cursor, _cursors, ["_call/methods/lists"]),
    "session-id": Target(session_id, _session_ids, ["_protocol/client"]),
    "sealed-state": Target(sealed_state, _sealed_states, ["_call/keys"]),
    "front-matter": Target(front_matter, _front_matters, ["_features/skills/frontmatter"]),
}
