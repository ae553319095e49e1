from datetime import UTC, datetime
from typing import Annotated

import pytest
from mcp_types.methods import validate_server_result
from pydantic import Field

from fastapi_mcp_server import (
    Annotations,
    Audio,
    EmbeddedResource,
    Icon,
    Image,
    Message,
    ResourceLink,
    ResourcePage,
    Text,
    ToolResult,
)
from tests.support.schemas import listed, returning

VERSIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]
NOTES = Annotations(audience=["user"], priority=0, last_modified=datetime(2026, 1, 2, tzinfo=UTC))
EXTRAS = {"annotations": NOTES, "meta": {"example.com/key": 1}}
ICON = Icon("data:image/png;base64,/wA=", mime_type="image/png", sizes=["48x48"], theme="dark")
WIRE_ICON = {"src": ICON.src, "mimeType": "image/png", "sizes": ["48x48"], "theme": "dark"}
LABELS = {"title": "Title", "icons": [ICON], "tags": ["a", "b", "a"], "meta": {"example.com/key": 1}}
LINK = ResourceLink("files://a", "a", title="A", mime_type="text/plain", size=0, icons=[ICON], **EXTRAS)
BLOCKS = [
    Text("a", **EXTRAS),
    Image(b"\xff\x00", "image/png", **EXTRAS),
    Audio(b"\xff\x00", "audio/wav", **EXTRAS),
    LINK,
    EmbeddedResource("files://a", "a", mime_type="text/plain", **EXTRAS),
    EmbeddedResource("files://b", b"\xff\x00", **EXTRAS),
]


def since(version, first, **fields):
    return fields if VERSIONS.index(version) >= VERSIONS.index(first) else {}


def wire_notes(version):
    modified = since(version, "2025-06-18", lastModified="2026-01-02T00:00:00+00:00")
    return {"annotations": {"audience": ["user"], "priority": 0, **modified}}


def wire_extras(version):
    return wire_notes(version) | since(version, "2025-06-18", _meta={"example.com/key": 1})


def wire_link(version):
    labels = since(version, "2025-06-18", title="A") | since(version, "2025-11-25", icons=[WIRE_ICON])
    return {"uri": "files://a", "name": "a", "mimeType": "text/plain", "size": 0, **labels}


def wire_blocks(version):
    audio = {"type": "resource", "resource": {"uri": "attachment:audio", "mimeType": "audio/wav", "blob": "/wA="}}
    blocks = [
        {"type": "text", "text": "a"},
        {"type": "image", "data": "/wA=", "mimeType": "image/png"},
        since(version, "2025-03-26", type="audio", data="/wA=", mimeType="audio/wav") or audio,
        since(version, "2025-06-18", type="resource_link", **wire_link(version))
        or {"type": "text", "text": "a: files://a"},
        {"type": "resource", "resource": {"uri": "files://a", "mimeType": "text/plain", "text": "a"}},
        {"type": "resource", "resource": {"uri": "files://b", "blob": "/wA="}},
    ]
    return [block | wire_extras(version) for block in blocks]


def wire_labels(version):
    meta = {"example.com/key": 1, "fastapi-mcp-server/tags": ["a", "b"]}
    return since(version, "2025-06-18", title="Title", _meta=meta) | since(version, "2025-11-25", icons=[WIRE_ICON])


@pytest.fixture
def ask(any_client, version):
    def ask(method, **params):
        result = any_client.request(method, params).result
        validate_server_result(method, version, result)
        return result

    return ask


@pytest.mark.parametrize("kind", [..., list[Text | Image | Audio | ResourceLink | EmbeddedResource], ToolResult])
def test_a_tool_returns_every_content_type(mcp, ask, version, kind):
    returning(mcp, kind, ToolResult(BLOCKS) if kind is ToolResult else BLOCKS)
    result = ask("tools/call", name="tool")
    assert result["content"][: len(BLOCKS)] == wire_blocks(version)
    assert [block.get("text") for block in result["content"]].count("a: files://a") == 1
    assert "structuredContent" not in result
    assert "outputSchema" not in ask("tools/list")["tools"][0]


@pytest.mark.parametrize("index", range(len(BLOCKS)))
def test_one_block_is_content_alone(mcp, client, index):
    returning(mcp, type(BLOCKS[index]), BLOCKS[index])
    reply = client.call_tool("tool")
    block, *copies = reply.result["content"]
    assert block == wire_blocks("2026-07-28")[index]
    assert [copy["text"] for copy in copies] == (["a: files://a"] if BLOCKS[index] is LINK else [])
    assert reply.structured is None
    assert "outputSchema" not in listed(client)


def test_a_whole_result_keeps_its_content_data_and_meta(mcp, ask, version):
    returning(mcp, ToolResult, ToolResult("Sales", structured={"total": 1}, meta={"example.com/key": 1}))
    result = ask("tools/call", name="tool")
    has_field = since(version, "2025-06-18", total=1)
    assert [block["text"] for block in result["content"]] == ["Sales", '{"total":1}']
    assert result.get("structuredContent", {}) == has_field
    assert result["_meta"]["example.com/key"] == 1


def test_a_prompt_returns_every_content_type(mcp, ask, version):
    mcp.add_prompt(lambda: [Message(block, role="assistant") for block in BLOCKS], name="prompt")
    messages = ask("prompts/get", name="prompt")["messages"]
    blocks = wire_blocks(version)
    blocks[-1]["resource"]["mimeType"] = "application/octet-stream"  # A prompt's resources must have one.
    assert messages == [{"role": "assistant", "content": block} for block in blocks]


def test_a_resource_returns_several_contents(mcp, ask, version):
    mcp.add_resource("files://all", lambda: BLOCKS[-2:], name="all")
    meta = since(version, "2025-06-18", _meta={"example.com/key": 1})
    expected = [block["resource"] | meta for block in wire_blocks(version)[-2:]]
    assert ask("resources/read", uri="files://all")["contents"] == expected


def test_a_tool_is_listed_with_what_the_revision_defines(mcp, ask, version):
    returning(mcp, dict, {}, read_only=True, destructive=False, idempotent=True, open_world=False, **LABELS)
    hints = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True, "openWorldHint": False}
    assert ask("tools/list")["tools"] == [
        {"name": "tool", "inputSchema": {"type": "object", "properties": {}}}
        | wire_labels(version)
        | since(version, "2025-03-26", annotations=hints)
        | since(version, "2025-06-18", outputSchema={"type": "object", "additionalProperties": True})
    ]


def test_a_hint_that_is_not_given_is_not_published(mcp, client):
    returning(mcp, None, None, name="none")
    returning(mcp, None, None, name="one", destructive=False)
    assert [tool.get("annotations") for tool in client.list_tools()] == [None, {"destructiveHint": False}]


def test_a_prompt_is_listed_with_what_the_revision_defines(mcp, ask, version):
    @mcp.prompt(**LABELS)
    def prompt(topic: Annotated[str, Field(title="Topic", description="What.")], count: int = 1): ...

    topic = {"name": "topic", "description": "What.", "required": True} | since(version, "2025-06-18", title="Topic")
    arguments = [topic, {"name": "count", "required": False}]
    assert ask("prompts/list")["prompts"] == [{"name": "prompt", "arguments": arguments} | wire_labels(version)]


def test_resources_are_listed_with_what_the_revision_defines(mcp, ask, version):
    options = {"name": "a", "mime_type": "text/csv", "annotations": NOTES, **LABELS}
    mcp.add_resource("files://a", lambda: "", size=0, **options)
    mcp.add_resource("files://{name}", lambda name: "", **options)
    common = {"name": "a", "mimeType": "text/csv"} | wire_notes(version) | wire_labels(version)
    assert ask("resources/list")["resources"] == [{"uri": "files://a", "size": 0} | common]
    assert ask("resources/templates/list")["resourceTemplates"] == [{"uriTemplate": "files://{name}"} | common]


def test_an_applications_own_list_is_fitted_to_the_revision(mcp, ask, version):
    mcp.resource_list(lambda: ResourcePage([LINK]))
    assert ask("resources/list")["resources"] == [wire_link(version) | wire_extras(version)]


def test_completion_fits_every_revision(mcp, ask):
    mcp.add_prompt(lambda topic: "", name="prompt", completions={"topic": ["a"]})
    result = ask(
        "completion/complete", ref={"type": "ref/prompt", "name": "prompt"}, argument={"name": "topic", "value": ""}
    )
    assert result["completion"] == {"values": ["a"], "total": 1, "hasMore": False}


@pytest.mark.parametrize(
    ("make", "field"),
    [
        (lambda: Image(b"", "png"), "Image.mime_type"),
        (lambda: Audio(b"", "audio/"), "Audio.mime_type"),
        (lambda: ResourceLink("reports/a.csv", "a"), "ResourceLink.uri"),
        (lambda: EmbeddedResource("/tmp/a", ""), "EmbeddedResource.uri"),
        (lambda: Icon("/static/icon.png"), "Icon.src"),
        (lambda: Icon("https://example.com/a.png", sizes="48x48"), "Icon.sizes"),
    ],
)
def test_a_value_that_the_protocol_forbids_is_refused_where_it_is_made(make, field):
    with pytest.raises((TypeError, ValueError), match=field):
        make()


def test_a_mime_type_can_have_parameters():
    assert Audio(b"", "audio/ogg; codecs=opus").mime_type == "audio/ogg; codecs=opus"


def test_a_resource_in_a_prompt_always_has_a_mime_type(mcp, ask):
    mcp.add_prompt(lambda: [EmbeddedResource("x://a", "a"), EmbeddedResource("x://b", b"b")], name="prompt")
    kinds = [turn["content"]["resource"]["mimeType"] for turn in ask("prompts/get", name="prompt")["messages"]]
    assert kinds == ["text/plain", "application/octet-stream"]
