import asyncio
import base64
import hmac
import logging
import time
from itertools import pairwise

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import SecretStr

from fastapi_mcp_server import Ask, InputRequired, Limits, McpRouter
from fastapi_mcp_server.auth import KeyRing
from tests.support.apps import app_of
from tests.support.questions import KEY, OTHER_KEY, Name, User, accept, connect, retry, who

pytestmark = pytest.mark.anyio

ADA = accept(name="Ada")
REFUSAL = {"code": -32602, "message": "Invalid requestState."}


def greet(ask: Ask, word: str = "Hello") -> str:
    return f"{word} {ask.form('Who?', Name).name}"


def node(**options):
    mcp = McpRouter(**options)
    mcp.add_tool(greet)
    mcp.add_tool(greet, name="twin")
    mcp.add_prompt(greet)
    return app_of(mcp)


async def begin(app, **caller):
    async with connect(app, **caller) as client:
        return await client.call_tool("greet")


async def finish(app, asked, method="tools/call", caller=None, **params):
    async with connect(app, **(caller or {})) as client:
        return await client.request(method, retry(asked, ADA, **{"name": "greet", **params}))


async def test_altering_any_character_gets_the_one_refusal():
    app = node(secret_key=KEY)
    asked = await begin(app)
    state = asked.result["requestState"]
    altered = [state[:i] + ("B" if state[i] == "A" else "A") + state[i + 1 :] for i in range(len(state))]
    async with connect(app) as client:
        for bad in [*altered, "", "é", "v1..", state[:20], state[:-1], state + "=", state + ".", state + "A" * 70_000]:
            assert (
                await client.request("tools/call", retry(asked, ADA, name="greet", requestState=bad))
            ).error == REFUSAL
    assert (await finish(app, asked)).text == "Hello Ada"


@pytest.mark.parametrize("elsewhere", [{"name": "twin"}, {"arguments": {"word": "Bye"}}, {"method": "prompts/get"}])
async def test_state_is_bound_to_its_call(elsewhere):
    app = node()
    assert (await finish(app, await begin(app), **elsewhere)).error == REFUSAL


@pytest.mark.parametrize("elsewhere", [{"path": "/other"}, {"name": "another service"}])
async def test_state_is_bound_to_its_endpoint(elsewhere):
    asked = await begin(node(secret_key=KEY))
    assert (await finish(node(secret_key=KEY, **elsewhere), asked)).error == REFUSAL


@pytest.mark.parametrize("other", [{"user": "bob"}, {"user": "ada", "tenant": "globex"}])
async def test_state_is_bound_to_its_caller(other):
    app = node(auth=who)
    asked = await begin(app, user="ada")
    assert (await finish(app, asked, caller=other)).error == REFUSAL
    assert (await finish(app, asked, caller={"user": "ada"})).text == "Hello Ada"


async def test_state_expires_and_only_the_log_says_so(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    app, later = node(), time.time() + 3600
    asked = await begin(app)
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await finish(app, asked)).error == REFUSAL
    assert "Limits.state_lifetime" in caplog.text


async def test_state_that_grows_too_large_is_an_error_that_names_the_limit(mcp, app):
    @mcp.tool
    def hoard() -> InputRequired:
        return InputRequired(state="x" * 70_000)

    async with connect(app) as client:
        assert "max_state_bytes" in (await client.call_tool("hoard")).text


async def test_another_stores_generated_key_names_the_setting(caplog):
    reply = await finish(node(), await begin(node()))
    assert "backend=" in reply.error["message"] and "backend=" in caplog.text


async def test_rotation_through_lists_never_refuses_a_neighbors_state(monkeypatch):
    monkeypatch.setenv("MCP_SECRET_KEY", f"{OTHER_KEY}, {KEY}")
    steps = [node(secret_key=KEY), node(secret_key=[KEY, OTHER_KEY]), node(), node(secret_key=[OTHER_KEY])]
    for before, after in pairwise(steps):
        assert (await finish(after, await begin(before))).text == "Hello Ada"
        assert (await finish(before, await begin(after))).text == "Hello Ada"
    assert (await finish(steps[-1], await begin(steps[0]))).error == REFUSAL


async def test_a_running_server_stages_activates_and_retires():
    keys = KeyRing(KEY)
    app, (old_id,) = node(secret_key=keys), keys.key_ids
    new_id = keys.stage(OTHER_KEY)
    old = await begin(app)
    keys.activate(new_id)
    new = await begin(app)
    assert [asked.result["requestState"].split(".")[1] for asked in (old, new)] == [old_id, new_id]
    assert (await finish(app, old)).text == "Hello Ada"
    with pytest.raises(ValueError, match="active"):
        keys.retire(new_id)
    keys.retire(old_id)
    assert (await finish(app, old)).error == REFUSAL
    assert (await finish(app, new)).text == "Hello Ada"


def test_fingerprints_match_exactly_when_the_keys_and_the_active_one_do():
    assert KeyRing([KEY, OTHER_KEY]).fingerprint == KeyRing([KEY.encode(), OTHER_KEY]).fingerprint
    rings = [KeyRing(KEY), KeyRing([KEY, OTHER_KEY]), KeyRing([OTHER_KEY, KEY]), KeyRing(), KeyRing()]
    assert len({ring.fingerprint for ring in rings}) == len(rings)


@pytest.mark.parametrize("weak", ["", "hunter2", "a" * 64, "changeme" * 8, [KEY, "hunter2"], []])
def test_a_weak_key_is_refused_at_once(weak):
    with pytest.raises(ValueError, match="secret_key=") as error:
        McpRouter(secret_key=weak)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("wrong", [SecretStr(KEY), [KEY, None]])
def test_a_key_of_another_type_is_a_clear_error(wrong):
    with pytest.raises(TypeError, match="must be str or bytes"):
        McpRouter(secret_key=wrong)


async def test_the_token_has_the_documented_format():
    format_, key_id, body = (await KeyRing(KEY).seal(b"plain", b"binding")).split(".")
    data = base64.urlsafe_b64decode(body + "==")
    key = hmac.digest(KEY.encode(), b"fastapi_mcp_server/seal v1/" + data[:24], "sha256")
    assert (format_, key_id) == ("v1", hmac.digest(KEY.encode(), b"fastapi_mcp_server/key id", "sha256")[:6].hex())
    assert AESGCM(key).decrypt(data[:12], data[24:], b"binding") == b"plain"


class Vault:
    def __init__(self):
        self.kept = {}

    async def seal(self, plaintext, binding):
        self.kept[f"ticket-{len(self.kept)}", binding] = plaintext
        return f"ticket-{len(self.kept) - 1}"

    async def unseal(self, token, binding):
        return self.kept[token, binding]


async def test_an_application_can_bring_its_own_protector():
    app = node(secret_key=Vault())
    asked = await begin(app)
    assert asked.result["requestState"] == "ticket-0"
    assert (await finish(app, asked)).text == "Hello Ada"
    assert (await finish(app, asked, name="twin")).error == REFUSAL


async def test_a_protector_that_hangs_does_not_hang_the_call():
    class Stuck(Vault):
        async def seal(self, plaintext, binding):
            await asyncio.Event().wait()

    assert (await begin(node(secret_key=Stuck(), limits=Limits(call_timeout=0.2)))).is_error


@pytest.mark.parametrize("protector", [lambda: KeyRing(KEY), Vault])
async def test_no_key_or_state_reaches_a_log_or_a_repr(protector, caplog):
    caplog.set_level(logging.DEBUG)
    app = node(secret_key=protector())
    asked = await begin(app)
    await finish(app, asked, name="twin")
    async with connect(app, answer=User(ADA)) as client:
        await client.call_tool("greet")
    with pytest.raises(ValueError, match="key ids") as mistake:
        KeyRing(KEY).activate(KEY)
    shown = f"{caplog.text} {KeyRing(KEY)!r} {InputRequired(state='Ada')!r} {mistake.value}"
    assert "was refused" in shown
    assert not [secret for secret in (KEY, asked.result["requestState"], "Ada") if secret in shown]
