"""What happens while a subscription is being made."""

import asyncio

import pytest
from fastapi import Depends, HTTPException

from fastapi_mcp_server import McpRouter
from tests.support.apps import app_of
from tests.support.questions import NEW, OLD, connect
from tests.support.subscriptions import MARK, follow, heard, rest_of, with_notes

pytestmark = pytest.mark.anyio

SECRET = "secrets://one"


class Site:
    """`meanwhile` runs once, just after the check at `where` has passed."""

    def __init__(self, where):
        self.allowed, self.meanwhile = True, None

        async def check():
            if not self.allowed:
                raise HTTPException(403)
            if meanwhile := self.meanwhile:
                self.meanwhile = None
                await meanwhile()

        guards = {where: [Depends(check)]}
        self.mcp = with_notes(McpRouter(subscriptions=True, auth=lambda: "ada", dependencies=guards.get("endpoint")))
        self.mcp.resource(SECRET, dependencies=guards.get("resource", []))(lambda: "text")
        self.app = app_of(self.mcp)

    async def revoke(self):
        self.allowed = False
        await self.mcp.reauthorize_subscriptions(subject="ada")


async def opened(client, era, site, meanwhile):
    await client.discover()
    for uri in (SECRET, MARK) if era == OLD else ():
        await client.request("resources/subscribe", {"uri": uri})
    site.meanwhile = meanwhile
    return await client.listen(resources=[SECRET] if era == NEW else [])


@pytest.mark.parametrize("where", ["endpoint", "resource"])
async def test_a_revocation_while_a_stream_opens_is_not_missed(era, where):
    site = Site(where)
    async with connect(site.app, era) as client, asyncio.timeout(20):
        stream = await opened(client, era, site, site.revoke)
        await site.mcp.notify_resource_updated(SECRET)
        while (message := await stream.next_message()) is not None:
            assert message.get("method") != "notifications/resources/updated"


@pytest.mark.parametrize("where", ["endpoint", "resource"])
async def test_a_revocation_while_a_2025_session_subscribes_is_not_missed(where):
    site = Site(where)

    async def revoke():
        await site.mcp.reauthorize_subscriptions(subject="ada")
        assert await heard(site.mcp, stream) == []  # The stream has checked what it had until now.
        site.allowed = False

    async with connect(site.app, OLD) as client, asyncio.timeout(20):
        stream = await follow(client, OLD)
        site.meanwhile = revoke
        await client.request("resources/subscribe", {"uri": SECRET})
        await site.mcp.notify_resource_updated(SECRET)
        assert await stream.next_message() is None


async def test_a_revocation_is_not_missed_by_a_stream_that_opens_between_it_and_the_subscription():
    site, streams = Site("resource"), []

    async def revoke():
        await site.revoke()
        streams.append(await follow(client, OLD))

    async with connect(site.app, OLD) as client, asyncio.timeout(20):
        site.meanwhile = revoke
        await client.request("resources/subscribe", {"uri": SECRET})
        await site.mcp.notify_resource_updated(SECRET)
        assert await streams[0].next_message() is None


async def test_unsubscribing_while_a_2025_stream_opens_holds():
    site = Site("resource")
    async with connect(site.app, OLD) as client, asyncio.timeout(20):
        stream = await opened(client, OLD, site, lambda: client.request("resources/unsubscribe", {"uri": SECRET}))
        await site.mcp.notify_resource_updated(SECRET)
        assert await heard(site.mcp, stream) == []


async def test_a_subject_can_be_revoked_by_the_number_that_it_was_made_from(era):
    subject = "7"
    mcp = with_notes(McpRouter(subscriptions=True, auth=lambda: subject))
    async with connect(app_of(mcp), era) as client, asyncio.timeout(20):
        stream = await follow(client, era)
        subject = None
        await mcp.reauthorize_subscriptions(subject=7)
        assert await rest_of(stream, era) == []
