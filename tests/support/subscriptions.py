from tests.support.questions import NEW

ID = "io.modelcontextprotocol/subscriptionId"
MARK = "notes://mark"


def with_notes(mcp):
    @mcp.resource("notes://{name}")
    def note(name: str) -> str:
        return name

    return mcp


async def follow(client, era, *uris):
    """A stream of these resources and `MARK`, past its acknowledgment."""
    stream = await client.listen(resources=[*uris, MARK])
    if era == NEW:
        assert (await stream.next_message())["method"] == "notifications/subscriptions/acknowledged"
    return stream


async def heard(mcp, stream):
    """What the stream has been told so far. Events keep their order, so a last one shows that no more is coming."""
    await mcp.notify_resource_updated(MARK)
    events = []
    while (event := name_of(await stream.next_message())) != MARK:
        events.append(event)
    return events


def name_of(message):
    assert message is not None and "method" in message, f"The stream has ended: {message}"
    return message.get("params", {}).get("uri") or message["method"].split("/")[1]


async def rest_of(stream, era):
    """The notifications that come before the server closes the stream."""
    messages = []
    while (message := await stream.next_message()) is not None:
        messages.append(message)
    if era == NEW:
        closing = messages.pop()
        assert closing["result"]["resultType"] == "complete" and closing["result"]["_meta"][ID] == closing["id"]
    return [name_of(message) for message in messages]
