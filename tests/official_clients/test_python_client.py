"""The official Python client, in both eras, against uvicorn."""

import anyio
import pytest
from mcp import Client, types

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    return request.param


async def test_it_lists_calls_reads_gets_and_completes(url, mode):
    async with Client(url, mode=mode) as client:
        assert client.protocol_version == {"legacy": "2025-11-25", "auto": "2026-07-28"}[mode]
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["book"].annotations.read_only_hint
        book = await client.call_tool("book", {"title": "Émile"})
        assert book.structured_content == {"title": "Émile", "added": "2020-01-02T03:04:05Z"}
        failed = await client.call_tool("book", {"title": ""})
        assert failed.is_error and failed.content[0].text == "A book needs a title."
        assert (await client.call_tool("cover")).content[0].mime_type == "image/png"

        assert [item.uri for item in (await client.list_resources()).resources] == ["books://catalog"]
        assert (await client.list_resource_templates()).resource_templates[0].uri_template == "books://title/{title}"
        assert (await client.read_resource("books://catalog")).contents[0].blob == "AP8="
        assert (await client.read_resource("books://title/%C3%89mile")).contents[0].text == "About Émile"

        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["review"]
        prompt = await client.get_prompt("review", {"tone": "kind", "words": "5"})
        assert prompt.messages[0].content.text == "Write a kind review in 5 words."
        reference = types.PromptReference(type="ref/prompt", name="review")
        assert (await client.complete(reference, {"name": "tone", "value": "k"})).completion.values == ["kind", "keen"]


async def test_it_sees_progress(url, mode):
    reports, both = [], anyio.Event()

    async def note(*report):
        reports.append(report)
        if len(reports) == 2:
            both.set()

    async with Client(url, mode=mode) as client:
        assert (await client.call_tool("index", progress_callback=note)).structured_content == {"result": [1, 2]}
        with anyio.fail_after(30):
            await both.wait()
    assert reports == [(1, 2, "line\u2028break"), (2, 2, "line\u2028break")]


async def test_it_cancels(url, mode):
    async def give_up(*report):
        scope.cancel()

    async with Client(url, mode=mode) as client:
        with anyio.CancelScope() as scope:
            await client.call_tool("wait", {"key": mode}, progress_callback=give_up)
        ending = await client.call_tool("ending", {"key": mode})
    assert ending.content[0].text == {"legacy": "canceled", "auto": "disconnected"}[mode]
