"""What every backend must do."""

import asyncio
import secrets

import pytest

from tests.support.backends import eventually, listening

pytestmark = pytest.mark.anyio

SLOW = 1 / 3600
TEXTS = ["", "a\0b", "é漢😀\u2028", "\ud800", "\ud83d\ude00", "'; -- %s %(key)s {table} * \\u0000 \\", "\r\n", "NULL"]


async def test_every_listener_gets_every_message_in_order(pair, name):
    one, other = pair
    sent = [str(n // 2) for n in range(40)]
    async with listening(one, name) as here, listening(other, name) as there:
        for message in sent:
            await one.publish(name, message)
        assert [await anext(here) for _ in sent] == sent
        assert [await anext(there) for _ in sent] == sent


async def test_a_listener_hears_nothing_earlier_and_no_other_topic(backend, name):
    topic = name * 20
    await backend.publish(topic, "early")
    async with listening(backend, topic) as messages:
        for other in (topic + "x", topic.upper() + "A", "*"):
            await backend.publish(other, "foreign")
        await backend.publish(topic, "ours")
        assert await anext(messages) == "ours"


@pytest.mark.parametrize("text", TEXTS, ids=ascii)
async def test_any_text_can_be_a_topic_message_key_field_or_value(pair, name, text):
    one, other = pair
    async with listening(other, name + text) as messages:
        await one.publish(name + text, text)
        assert await anext(messages) == text
    await one.write(name + text, text, text, 60)
    assert await other.read(name + text) == {text: text}
    await one.write(name + text, text, None, 60)
    assert await other.read(name + text) == {}
    assert await one.take(name + text, SLOW, 1) == 0


async def test_large_messages_from_concurrent_senders_arrive_whole(pair, name):
    sent = [letter * size for letter in "a😀" for size in (5924, 5925, 5926, 7999, 8000, 8001, 300_000)]
    async with listening(pair[0], name) as messages:
        await asyncio.gather(*(pair[n % 2].publish(name, message) for n, message in enumerate(sent)))
        assert sorted([await anext(messages) for _ in sent]) == sorted(sent)


async def test_keys_fields_and_values_can_be_long(backend, name):
    long = secrets.token_hex(20_000)
    await backend.write(name + long, long, long, 60)
    assert await backend.read(name + long) == {long: long}


async def test_fields_are_set_replaced_and_removed_one_by_one(pair, name):
    one, other = pair
    await one.write(name, "absent", None, 60)
    assert await other.read(name) == {}
    for field, value in [("a", "1"), ("b", "2"), ("c", "3"), ("a", "4"), ("b", None)]:
        await one.write(name, field, value, 60)
    assert await other.read(name) == {"a": "4", "c": "3"}


async def test_concurrent_writes_to_one_record_all_count(pair, name):
    await asyncio.gather(*(pair[n % 2].write(name, str(n), "x", 60) for n in range(40)))
    assert len(await pair[0].read(name)) == 40


@pytest.mark.parametrize("last", ["value", None])
async def test_a_record_expires_as_its_last_write_says_and_stays_gone(backend, name, last):
    await backend.write(name, "old", "1", 3600)
    await backend.write(name, "last", last, 0.05)

    async def is_gone():
        return not await backend.read(name)

    await eventually(is_gone)
    await backend.write(name, "absent", None, 60)
    await backend.write(name, "new", "2", 60)
    assert await backend.read(name) == {"new": "2"}


async def test_a_bucket_gives_its_burst_and_then_the_wait(backend, name):
    assert [await backend.take(name, SLOW, 3) for _ in range(3)] == [0, 0, 0]
    for _ in range(3):  # A refusal takes nothing, so the wait does not grow.
        assert 3000 < await backend.take(name, SLOW, 3) <= 3600
    assert await backend.take(name + "other", SLOW, 3) == 0


async def test_a_bucket_is_exact_under_contention(pair, name):
    waits = await asyncio.gather(*(pair[n % 2].take(name, SLOW, 25) for n in range(100)))
    assert waits.count(0) == 25


async def test_a_bucket_has_a_token_after_the_wait_that_it_gave(backend, name):
    while not (wait := await backend.take(name, 10, 2)):
        pass
    assert 0 < wait <= 0.1
    await asyncio.sleep(wait + 0.01)
    assert await backend.take(name, 10, 2) == 0


async def test_a_changed_limit_applies_at_once(backend, name):
    assert await backend.take(name, SLOW, 100) == 0
    assert [await backend.take(name, SLOW, 2) == 0 for _ in range(3)] == [True, True, False]
    assert await backend.take(name, 100, 2) <= 0.01


async def test_extreme_rates_and_lifetimes_work(backend, name):
    assert await backend.take(name + "fast", 1e9, 10**12) == 0
    assert [await backend.take(name, 1e-20, 1) == 0 for _ in range(2)] == [True, False]
    await backend.write(name, "a", "1", 1e20)
    assert await backend.read(name) == {"a": "1"}


async def test_a_closed_backend_opens_again(backend, name):
    await backend.write(name, "a", "1", 60)
    await backend.close()
    await backend.close()
    assert await backend.read(name) == {"a": "1"}


async def test_canceled_calls_leave_no_reply_for_the_next(backend, name):
    await backend.write(name, "a", "1", 60)
    for steps in range(12):
        task = asyncio.create_task(backend.take(name, SLOW, 1))
        for _ in range(steps % 4):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() or task.result() >= 0
        assert await backend.read(name) == {"a": "1"}


async def test_other_loops_can_use_it_at_the_same_time(backend, name):
    async def use():
        await backend.publish(name, "from a thread")
        return await backend.take(name, SLOW, 2)

    async with listening(backend, name) as messages:
        waits = await asyncio.gather(use(), *(asyncio.to_thread(asyncio.run, use()) for _ in range(3)))
        assert [await anext(messages) for _ in waits] == ["from a thread"] * 4
    assert waits.count(0) == 2
