"""The things that a soak's callers do. Each raises if what comes back is not what that caller is owed."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial

from .wire import HANDSHAKE, Caller, Connection, Message, Response, text_of

ANSWER_TIMEOUT = 2
WRITE_TIMEOUT = 0.5
_FLOOD = {"steps": 400, "padding": 24_000}  # More than the stream's queue and the kernel's buffers hold together.


class Misdelivered(Exception):
    """A message that belongs to another caller, or to another request."""


class Unexpected(Exception):
    pass


def expect(holds: object, got: object) -> None:
    if not holds:
        raise Unexpected(str(got)[:200])


def own(caller: Caller, message: Message) -> Message:
    params = message.get("params", {})
    names = [params[key].strip() for key in ("progressToken", "message") if key in params]
    if "method" not in message and message.get("id") != caller.id:
        names.append(f"the id {message.get('id')}")
    if "/" in (text := text_of(message)) and " " not in text:
        names.append(text)
    if any(name != caller.signature for name in names):
        raise Misdelivered(f"{caller.signature} got {names}")
    return message


async def heard(caller: Caller, response: Response) -> AsyncIterator[Message]:
    """Leaves out the server's own progress, which repeats the last step whenever a call is silent for a second."""
    last_step = None
    async for message in response.messages():
        if own(caller, message).get("method") != "notifications/progress":
            yield message
        elif "message" in message["params"] and (step := int(message["params"]["progress"])) != last_step:
            last_step = step
            yield message


async def read(caller: Caller, response: Response) -> list[Message]:
    messages = [message async for message in heard(caller, response)]
    expect(response.status == 200, (response.status, messages))
    return messages


async def signed(caller: Caller, response: Response, messages: int = 1) -> None:
    got = await read(caller, response)
    expect(len(got) == messages and text_of(got[-1]) == caller.signature, got[-1:])


async def call(tool: str, caller: Caller) -> None:
    await signed(caller, await caller.call(tool))


async def read_resource(caller: Caller) -> None:
    await signed(caller, await caller.request("resources/read", {"uri": f"marks://{caller.begin()}"}))


async def get_prompt(caller: Caller) -> None:
    await signed(caller, await caller.request("prompts/get", caller.tool("prompt")))


async def list_tools(caller: Caller) -> None:
    caller.begin()
    [reply] = await read(caller, await caller.request("tools/list", {}))
    expect(reply["result"]["tools"], reply)


async def progress(caller: Caller) -> None:
    await signed(caller, await caller.call("count", steps=3), messages=4)


async def wrong_arguments(caller: Caller) -> None:
    [reply] = await read(caller, await caller.call("count", steps="many"))
    expect("steps" in text_of(reply) and reply["result"]["isError"], reply)


async def time_out(tool: str, caller: Caller) -> None:
    *_, reply = await read(caller, await caller.call(tool))
    expect("timed out" in text_of(reply), reply)


async def cancel(tool: str, caller: Caller) -> None:
    messages = heard(caller, await caller.call(tool))
    expect("method" in (first := await anext(messages)), first)
    if caller.version == HANDSHAKE:
        notice = {"method": "notifications/cancelled", "params": {"requestId": caller.id}}
        await (await caller.aside("POST", notice)).all()
        expect(not (rest := [message async for message in messages]), rest)
    else:
        caller.main.hang_up()


async def disconnect(tool: str, caller: Caller) -> None:
    """At once, or up to 30 ms later. Before 2026-07-28 that does not cancel, so the call ends by itself."""
    await caller.write("tools/call", caller.tool(tool, seconds=0.04))
    await asyncio.sleep(caller.id % 4 / 100)
    caller.main.hang_up()


async def half_a_body(caller: Caller) -> None:
    await caller.write("tools/call", caller.tool("echo"), cut=20)
    caller.main.hang_up()


async def answer(caller: Caller) -> None:
    params, began = caller.tool("question"), time.monotonic()
    response = await caller.request("tools/call", params)
    accepted = {"action": "accept", "content": {"text": caller.signature}}
    if caller.version == HANDSHAKE:
        messages = heard(caller, response)
        asked = await anext(messages)
        expect("method" in asked, asked)
        await (await caller.aside("POST", {"id": asked["id"], "result": accepted})).all()
        *_, reply = [message async for message in messages]
        was_late = time.monotonic() - began > ANSWER_TIMEOUT and "No answer came" in text_of(reply)
        expect(text_of(reply) == caller.signature or was_late, reply)
    else:
        [reply] = await read(caller, response)
        [(key, asked)] = reply["result"]["inputRequests"].items()
        own(caller, asked)
        again = {**params, "requestState": reply["result"]["requestState"], "inputResponses": {key: accepted}}
        caller.main, caller.side = caller.side, caller.main  # To the other worker, if there is one.
        await signed(caller, await caller.request("tools/call", again))


async def never_answer(caller: Caller) -> None:
    *_, reply = await read(caller, await caller.call("question"))
    expect(("No answer came" if caller.version == HANDSHAKE else "input_required") in text_of(reply), reply)


async def leave_a_question(caller: Caller) -> None:
    await anext(heard(caller, await caller.call("question")))
    caller.main.hang_up()


async def subscribe_and_leave(caller: Caller) -> None:
    if caller.version == HANDSHAKE:
        response = await caller.aside("GET")
    else:
        wanted = {"resourceSubscriptions": [f"marks://{caller.begin()}"], "toolsListChanged": True}
        response = await caller.request("subscriptions/listen", {"notifications": wanted})
    expect(response.status == 200, response.status)
    caller.hang_up()


async def read_slowly(caller: Caller) -> str | None:
    response = await caller.call("count", **_FLOOD)
    await asyncio.sleep(WRITE_TIMEOUT / 5)
    try:
        await signed(caller, response, messages=_FLOOD["steps"] + 1)
    except (asyncio.IncompleteReadError, ConnectionError):  # A busy machine made the pause too long.
        caller.main.hang_up()
        return "slow reader, dropped"
    return None


async def stall(caller: Caller) -> None:
    """Reads nothing until the handler has ended, which only the write timeout can bring about."""
    response = await caller.call("flood", **{**_FLOOD, "steps": 3 * _FLOOD["steps"]})
    same_worker = Connection(caller.main.port)
    while await same_worker.ask(f"/flooding?signature={caller.signature}"):  # noqa: ASYNC110
        await asyncio.sleep(WRITE_TIMEOUT / 2)
    same_worker.hang_up()
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        async for message in response.messages():
            expect("result" not in own(caller, message), "a reader that stalled was not dropped")
    caller.main.hang_up()


VISITS: dict[str, tuple[float, Callable[[Caller], Awaitable[str | None]]]] = {
    "async call": (50, partial(call, "echo")),
    "def call": (5, partial(call, "chain")),
    "rolled-back call": (1, partial(call, "refuse")),
    "resource": (12, read_resource),
    "prompt": (12, get_prompt),
    "list": (3, list_tools),
    "progress": (4, progress),
    "wrong arguments": (3, wrong_arguments),
    "timeout": (1, partial(time_out, "overrun")),
    "timeout of a def call": (0.4, partial(time_out, "overrun_in_thread")),
    "cancel": (1.5, partial(cancel, "hang")),
    "cancel of a def call": (0.4, partial(cancel, "hang_in_thread")),
    "disconnect": (1.5, partial(disconnect, "hang")),
    "disconnect from a def call": (0.4, partial(disconnect, "hang_in_thread")),
    "half a body": (1, half_a_body),
    "answered question": (1, answer),
    "unanswered question": (0.3, never_answer),
    "abandoned question": (0.5, leave_a_question),
    "abandoned subscription": (1, subscribe_and_leave),
    "slow reader": (0.03, read_slowly),
    "stalled reader": (0.05, stall),
}
"""Each with its weight in the mix."""
