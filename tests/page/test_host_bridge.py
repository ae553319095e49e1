"""The helpdesk's chart in Chromium, behind the official host bridge and client."""

from pathlib import Path

from fastapi.responses import FileResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from playwright.sync_api import expect
from sqlalchemy.orm import Session

from examples.helpdesk.app import create_app
from examples.helpdesk.auth import READ, issue_token
from examples.helpdesk.database import TicketRow, open_database
from examples.helpdesk.sample import add_sample_tickets
from fastapi_mcp_server.tasks import MemoryTaskManager
from tests.support.servers import NODE_PROJECT, serve_in_thread

MARKUP = "<img src=x>"


class Modules(StaticFiles):
    """Also resolves imports without a file extension, as a bundler would."""

    async def get_response(self, path, scope):
        for ending in (".js", "/index.js"):
            if self.lookup_path(path + ending)[1]:
                return RedirectResponse(f"/modules/{path}{ending}")
        return await super().get_response(path, scope)


def test_the_chart_shows_a_result_and_calls_the_tool_back(browser, tmp_path):
    with open_database(tmp_path) as engine, Session(engine) as db, db.begin():
        add_sample_tickets(db)
        db.add(TicketRow(title="Markup", reporter="noor", assignee=MARKUP))
        token = issue_token(db, "noor", [READ])
    app = create_app(tmp_path, tasks=MemoryTaskManager())
    app.get("/host")(lambda: FileResponse(Path(__file__).with_name("host.html")))
    app.mount("/modules", Modules(directory=NODE_PROJECT / "node_modules"))
    faults = []
    with serve_in_thread(app) as url, browser.new_page() as page:
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(f"{url}/host")
        assert faults == []
        page.evaluate("arguments_ => showTool(arguments_)", ["count_tickets", token])
        view = page.frame_locator("iframe")
        expect(view.locator("th")).to_have_text(["open", "closed", "waiting"])
        expect(view.locator("td")).to_have_text(["3", "1", "1"])
        view.get_by_label("Tickets by").select_option("assignee")
        expect(view.locator("th")).to_have_text(["sam", MARKUP, "ada"])
    assert faults == []
