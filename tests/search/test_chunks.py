"""A kept result is stored in chunks, and a page reads only its own."""

import re

import pytest

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.backends import MemoryBackend
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of

TEXT = 'é😀"' * 60_000
VALUE = {
    "rows": [{"id": n, "note": None, "name": "n" * 100} for n in range(20_000)],
    "by/name": {f"key {n}": [n, "v" * 100] for n in range(20_000)},
    "documents": [{"id": 0, "body": TEXT}, None, {"id": 2, "body": "short"}],
}


class Counting(MemoryBackend):
    read_bytes = 0

    async def read(self, key):
        record = await super().read(key)
        self.read_bytes += sum(map(len, record.values()))
        return record

    async def write(self, key, field, value, ttl):
        assert value is None or value.isascii()  # So that its length is its size.
        await super().write(key, field, value, ttl)


@pytest.fixture(scope="module")
def read():
    mcp = McpRouter(name="chunks", backend=(backend := Counting()), max_result_chars=50_000)
    mcp.add_tool(lambda: VALUE, name="everything", response_model=None)
    with McpTestClient(app_of(mcp), timeout=60) as client:
        id_ = re.search(r'result_id="(\w+)"', client.call_tool("everything").text)[1]

        def read(path, **arguments):
            backend.read_bytes = 0
            reply = client.call_tool("read_result", {"result_id": id_, "path": path, **arguments})
            assert backend.read_bytes < 1_500_000  # Of more than 6 MB.
            return reply.text if reply.is_error else reply.structured

        yield read


@pytest.mark.parametrize(
    ("path", "whole"),
    [("/rows", VALUE["rows"]), ("/by~1name", list(VALUE["by/name"].items())), ("/documents/0/body", list(TEXT))],
    ids=["list", "object", "text"],
)
def test_the_pages_make_up_the_value(read, path, whole):
    found, offset = [], 0
    while offset is not None:
        page = read(path, offset=offset)
        found += page["value"].items() if isinstance(page["value"], dict) else page["value"]
        offset = page.get("next_offset")
    assert (found, page["total"]) == (whole, len(whole))


def test_paths_and_fields_reach_into_large_parts(read):
    assert read("/rows/19999/note") == {"value": None}
    assert read("/by~1name/key 12345/0") == {"value": 12345}
    assert read("/rows", fields=["id"], offset=19_998)["value"] == [{"id": 19_998}, {"id": 19_999}]
    assert read("/documents", fields=["id"])["value"] == [{"id": 0}, None, {"id": 2}]
    assert "path='/documents/0'" in read("/documents", fields=["body"])["note"]
    assert "20000 x {id: number" in read("")["note"]
    assert "There is no field" in read("/rows", fields=["colour"])
    assert "The path has" in read("/by~1name/absent")
