import asyncio
import time
from typing import Annotated

import pytest
from fastapi import Depends, HTTPException, Security

from fastapi_mcp_server import Ask, Limits, McpContext, McpRouter
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.backends import MemoryBackend
from tests.support.apps import app_of
from tests.support.questions import NEW, OLD, Confirm, connect, who
from tests.support.subscriptions import follow, heard, rest_of, with_notes

pytestmark = pytest.mark.anyio

ADAS, BOBS = "diaries://ada", "diaries://bob"


class Diaries:
    """Each may read their own, until they are banned."""

    def __init__(self, **options):
        self.banned, self.connections, self.reads = set(), 0, 0
        self.checks = asyncio.Queue()

        async def connection():
            self.connections += 1
            try:
                await asyncio.sleep(0)
                yield
            finally:
                self.connections -= 1

        async def owner_only(owner: str, caller: Annotated[Identity, Depends(who)], db=Depends(connection)):
            self.checks.put_nowait(caller.subject)
            if caller.subject != owner or owner in self.banned:
                raise HTTPException(403)

        options = {"name": "diaries", "auth": who, "dependencies": [Depends(connection)], **options}
        self.mcp = with_notes(McpRouter(subscriptions=True, **options))
        self.app = app_of(self.mcp)

        @self.mcp.resource("diaries://{owner}", dependencies=[Depends(owner_only)])
        def diary(owner: str) -> str:
            self.reads += 1
            return owner

    async def write(self):
        for uri in (ADAS, BOBS):
            await self.mcp.notify_resource_updated(uri)


@pytest.mark.parametrize("has_authorizer", [False, True])
async def test_a_function_that_knows_the_caller_can_refuse_a_subscription(era, has_authorizer):
    mcp = with_notes(McpRouter(subscriptions=True, auth=who))

    @mcp.resource("diaries://{owner}")
    def diary(owner: str, caller: Annotated[Identity, Depends(who)]) -> str:
        assert not has_authorizer
        if caller.subject != owner:
            raise HTTPException(403)
        return owner

    if has_authorizer:
        mcp.subscription_authorizer(lambda uri: uri != BOBS)
    async with connect(app_of(mcp), era, user="ada") as ada:
        stream = await follow(ada, era, ADAS, BOBS)
        for uri in (ADAS, BOBS):
            await mcp.notify_resource_updated(uri)
        assert await heard(mcp, stream) == [ADAS]


async def test_a_subscriber_hears_only_of_what_it_may_read(era):
    site = Diaries()
    async with connect(site.app, era, user="ada") as ada:
        stream = await follow(ada, era, ADAS, BOBS)
        await site.write()
        assert await heard(site.mcp, stream) == [ADAS]
        assert (site.connections, site.reads) == (0, 0)


async def test_a_forbidden_resource_looks_like_one_that_does_not_exist():
    async with connect(Diaries().app, OLD, user="ada") as ada:
        errors = [(await ada.request("resources/subscribe", {"uri": uri})).error for uri in (BOBS, "no://such")]
    assert [(error["code"], error["message"]) for error in errors] == [(-32002, "Resource not found.")] * 2


async def test_an_unidentified_caller_gets_no_stream(era):
    async with connect(Diaries().app, era, user="ada") as client:
        await client.discover()
        client.headers["x-user"] = None
        assert (await (await client.listen()).reply()).status_code == 401


async def test_a_missing_scope_is_a_challenge(era):
    site = Diaries()
    site.mcp.resource("vault://gold", dependencies=[Security(who, scopes=["vault"])])(lambda: "gold")
    async with connect(site.app, era, user="ada") as ada:
        if era == NEW:
            reply = await (await ada.listen(resources=["vault://gold"])).reply()
        else:
            reply = await ada.request("resources/subscribe", {"uri": "vault://gold"})
    assert reply.status_code == 403 and 'scope="vault"' in reply.headers["www-authenticate"]


async def test_hidden_resources_and_those_that_ask_cannot_be_followed(mcp, app, era):
    def confirmed(ask: Ask):
        ask.form("Sure?", Confirm)

    mcp.resource("hidden://one", name="hidden", visible=lambda: False)(lambda: "text")
    mcp.resource("asks://one", name="asks", dependencies=[Depends(confirmed)])(lambda: "text")
    async with connect(app, era) as client:
        stream = await follow(client, era, "hidden://one", "asks://one")
        for uri in ("hidden://one", "asks://one"):
            await mcp.notify_resource_updated(uri)
        assert await heard(mcp, stream) == []


async def test_only_true_from_the_applications_authorizer_allows(era):
    site = Diaries()

    @site.mcp.subscription_authorizer
    def may_follow(uri: str, context: McpContext):
        if uri == "notes://broken":
            raise LookupError
        return {"notes://no": False, "notes://truthy": "yes"}.get(uri, context.identity.subject == "ada")

    uris = ["notes://no", "notes://truthy", "notes://yes", BOBS]
    async with connect(site.app, era, user="ada") as ada:
        stream = await follow(ada, era, *uris)
        for uri in uris:
            await site.mcp.notify_resource_updated(uri)
        assert await heard(site.mcp, stream) == ["notes://yes"]
        method = "subscriptions/listen" if era == NEW else "resources/subscribe"
        broken = {"uri": "notes://broken", "notifications": {"resourceSubscriptions": ["notes://broken"]}}
        assert (await ada.request(method, broken)).error["code"] == -32603


async def test_an_event_can_be_kept_to_a_partition(era):
    site = Diaries()
    async with (
        connect(site.app, era, user="ada") as acme,
        connect(site.app, era, user="ada", tenant="globex") as globex,
    ):
        streams = [await follow(client, era, ADAS, "notes://a") for client in (acme, globex)]
        await site.mcp.notify_resource_updated(ADAS, partition={"tenant": "acme"})
        await site.mcp.notify_resource_updated("notes://a", partition={"region": None})
        assert [await heard(site.mcp, stream) for stream in streams] == [[ADAS], []]


async def test_the_lease_is_renewed_until_that_fails(era):
    site = Diaries(limits=Limits(authorization_lease=0.02))
    async with connect(site.app, era, user="ada") as ada, asyncio.timeout(30):
        stream = await follow(ada, era, ADAS)
        for _ in range(4):
            await site.checks.get()
        site.banned.add("ada")
        assert await rest_of(stream, era) == []
    assert site.connections == 0


async def test_the_lease_ends_when_the_token_expires(era):
    valid = True

    async def token():
        return Identity("ada", claims={"exp": time.time() + 0.05}) if valid else None

    async with connect(Diaries(auth=token).app, era) as ada:
        stream = await follow(ada, era)
        valid = False
        assert await rest_of(stream, era) == []


async def test_a_stream_ends_when_its_credential_comes_to_mean_someone_else(era):
    subject = "ada"
    site = Diaries(auth=lambda: subject)
    async with connect(site.app, era) as client:
        stream = await follow(client, era)
        subject = "bob"
        await site.mcp.reauthorize_subscriptions()
        assert await rest_of(stream, era) == []


@pytest.mark.parametrize("subject", ["ada", None])
async def test_revoking_on_any_worker_ends_the_stream_before_the_next_event(era, subject):
    backend = MemoryBackend()
    site, other = Diaries(backend=backend), Diaries(backend=backend)
    async with connect(site.app, era, user="ada") as ada, connect(site.app, era, user="bob") as bob:
        revoked, kept = await follow(ada, era, ADAS), await follow(bob, era, BOBS)
        site.banned.add("ada")
        await other.mcp.reauthorize_subscriptions(subject=subject)
        await other.write()
        assert await rest_of(revoked, era) == []
        assert await heard(other.mcp, kept) == [BOBS]
        again = await follow(ada, era)
        await other.write()
        assert await heard(other.mcp, again) == []


async def test_many_leases_ending_together_do_not_crowd_each_other_out():
    site = Diaries(limits=Limits(max_running_calls=4, max_waiting_calls=8), dependencies=[])
    async with connect(site.app, user="ada") as ada:
        streams = [await follow(ada, NEW, ADAS) for _ in range(30)]
        await site.mcp.reauthorize_subscriptions()
        assert [await heard(site.mcp, stream) for stream in streams] == [[]] * 30


@pytest.mark.parametrize("during", ["set-up", "teardown"])
async def test_a_disconnect_while_subscribing_does_not_cut_teardown_short(mcp, app, during):
    reached, events = asyncio.Event(), []

    async def connection(context: McpContext):
        try:
            yield
        finally:
            reached.set()
            while not await context.request.is_disconnected():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.01)
            events.append("closed")

    async def slow(db=Depends(connection)):
        if during == "set-up":
            reached.set()
            await asyncio.Event().wait()

    mcp.resource("slow://one", dependencies=[Depends(slow)])(lambda: "text")
    async with connect(app) as client:
        wanted = {"resourceSubscriptions": ["slow://one"]}
        stream = await client.start("subscriptions/listen", {"notifications": wanted})
        await reached.wait()
        await stream.disconnect()
        await stream.reply()
    assert events == ["closed"]


@pytest.mark.parametrize("second", [{"user": "bob"}, {"user": "ada", "tenant": "globex"}])
async def test_a_second_caller_with_the_session_id_gets_and_changes_nothing(second):
    site = Diaries()
    async with connect(site.app, OLD, user="ada") as ada, connect(site.app, OLD, **second) as other:
        stream = await follow(ada, OLD, ADAS, "notes://a")
        other.session_id = ada.session_id
        borrowed = await follow(other, OLD, "notes://planted")
        await other.request("resources/unsubscribe", {"uri": ADAS})
        for uri in (ADAS, "notes://a", "notes://planted"):
            await site.mcp.notify_resource_updated(uri)
        assert await heard(site.mcp, borrowed) == ["notes://planted"]
        await other.http("DELETE", headers={"mcp-session-id": ada.session_id})
        assert await heard(site.mcp, stream) == [ADAS, "notes://a"]
        assert (await ada.request("ping")).status_code == 200
