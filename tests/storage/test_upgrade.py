"""A PostgreSQL database in which release 0.2.0 put its tables beside the app's."""

import asyncio
import json
from pathlib import Path

import psycopg
import pytest

from fastapi_mcp_server.backends import PostgresBackend
from fastapi_mcp_server.tasks import DurableTaskManager
from tests.storage.released import build
from tests.support.databases import PASSWORD
from tests.support.tasks import task_client, text, until

DUMP = Path(__file__).with_name("postgres_0_2_0.sql").read_text("utf-8")
HELD = json.loads(DUMP.splitlines()[1].removeprefix("--"))
YES = {"action": "accept", "content": {"confirm": True}}
IN_PUBLIC = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


def sql(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def saved(postgres):
    sql(url := postgres.new_database(), DUMP)
    return url


def test_all_that_it_stored_opens(saved):
    with task_client(build(DurableTaskManager(takeover_after=2), saved)) as client:
        questions = until(client, HELD["waiting"], lambda task: True)["inputRequests"]
        answers = dict.fromkeys(questions, {"action": "accept", "content": {"name": "Ada"}})  # noqa: RUF024
        client.request("tasks/update", {"taskId": HELD["waiting"], "inputResponses": answers})
        results = [text(until(client, HELD[state])) for state in ("finished", "waiting", "running", "queued")]
        assert results == ["old quick", "old Ada", "old slow", "new quick"]
        assert client.call_tool("limited").status_code == 429
        assert "That call completed" in client.request("tools/call", HELD["used"]).text
        asked = client.request("tools/call", HELD["unused"]).result  # The form's label has changed since.
        answers = dict.fromkeys(asked["inputRequests"], YES)
        again = {**HELD["unused"], "requestState": asked["requestState"], "inputResponses": answers}
        assert client.request("tools/call", again).text == "paid"
        assert client.call_tool("read_result", {"result_id": HELD["kept"]}).structured["total"] == 1001


def test_a_new_sqlite_file_cannot_know_whether_its_confirmations_were_used(tmp_path):
    with task_client(build(None, f"sqlite:///{tmp_path}/mcp.db")) as client:
        assert "Nothing was run" in client.request("tools/call", HELD["used"]).text


@pytest.mark.anyio
async def test_every_table_moves_at_once_and_older_workers_still_find_it(saved):
    backends = [PostgresBackend(saved) for _ in range(4)]
    assert await asyncio.gather(*(backend.read("key") for backend in backends)) == [{}] * 4
    assert sql(saved, IN_PUBLIC) == []
    assert sql(saved, "UPDATE mcp_tasks SET beats = 9 RETURNING beats") == [(9,)] * 4
    assert sql(saved, "INSERT INTO mcp_task_format VALUES (1)") is None  # What one of them does as it starts.
    for backend in backends:
        await backend.close()


@pytest.mark.anyio
async def test_a_role_that_may_not_move_the_tables_uses_them_where_they_are(saved, name, caplog):
    sql(saved, f"CREATE ROLE r{name} LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON mcp1_records, mcp1_buckets TO r{name}")
    backend = PostgresBackend(saved.replace("postgres:", f"r{name}:"))
    await backend.write("key", "field", "value", 60)
    assert await backend.read("key") == {"field": "value"}
    assert ("mcp1_records",) in sql(saved, IN_PUBLIC)
    assert "include_name" in caplog.text
    await backend.close()
