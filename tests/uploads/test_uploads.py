"""A file goes to a one-time link, and its id to a tool."""

import asyncio
import base64
import hashlib
import json
import subprocess
import time
from pathlib import Path
from typing import Annotated

import httpx2
import pytest
from fastapi import Body, Depends, FastAPI, Header, UploadFile
from playwright.sync_api import expect
from pydantic import Base64Bytes, BaseModel

from fastapi_mcp_server import Argument, Limits, McpRouter
from fastapi_mcp_server.backends import MemoryBackend
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of
from tests.support.browser import faults, launch_browser, page, tab  # noqa: F401
from tests.support.callers import who
from tests.support.servers import serve_in_thread

browser = pytest.fixture(launch_browser, scope="module", name="browser")
PICTURE = bytes(range(256)) * 40


def digest(data):
    return hashlib.sha256(data).hexdigest()


class Letter(BaseModel):
    text: str
    attachments: list[Base64Bytes] = []


def mail(letter: Letter) -> list[str]:
    return [letter.text, *map(digest, letter.attachments)]


def album(**options):
    app, mcp = FastAPI(), McpRouter(auth=who, **options)

    @app.post("/photos", operation_id="add_photo")
    async def add_photo(photo: UploadFile) -> list[str]:
        return [photo.filename, photo.content_type, digest(await photo.read())]

    @app.put("/raw")
    def put_raw(data: Annotated[bytes, Body(media_type="application/octet-stream")]) -> str:
        return digest(data)

    mcp.add_tool(mail)
    mcp.expose(add_photo)
    mcp.expose(put_raw, arguments={"data": Argument(name="blob")})
    app.state.mcp = mcp
    app.include_router(mcp)
    return app


class Host:
    def __init__(self, url, path="/mcp"):
        self.url = url + path

    def call(self, tool, arguments=None, user="ada"):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        headers = {"user": user, "mcp-protocol-version": "2025-11-25"}
        result = httpx2.post(self.url, json=message, headers=headers).json()["result"]
        value = result.get("structuredContent") or {"result": result["content"][0]["text"]}
        return value.get("result", value)

    def link(self, user="ada"):
        link = self.call("create_upload_link", user=user)
        return link["url"], link["id"]

    def upload(self, data=PICTURE):
        url, id_ = self.link()
        assert httpx2.put(url + "a.png", content=data).status_code == 201
        return id_


@pytest.fixture(scope="module")
def host():
    app = album(scripts=True, limits=Limits(max_upload_bytes=20_000, max_body_bytes=50_000, max_uploads_per_caller=99))
    with serve_in_thread(app) as url:
        app.state.mcp.expose_openapi(app.openapi(), base_url=url, prefix="far_", where=lambda r: r.method == "POST")
        yield Host(url)


def test_curl_sends_a_file_that_every_kind_of_tool_gets_whole(host, tmp_path):
    (file := tmp_path / "süß 1.png").write_bytes(PICTURE)
    url, id_ = host.link()
    subprocess.run(["curl", "--fail", "--silent", "--noproxy", "*", "-T", file, url], check=True)
    photo = ["süß 1.png", "image/png", digest(PICTURE)]
    assert host.call("add_photo", {"photo": id_}) == host.call("far_add_photo", {"photo": id_}) == photo
    assert host.call("run_script", {"code": f"await call('add_photo', {{'photo': '{id_}'}})"}) == photo
    assert host.call("put_raw", {"blob": id_}) == digest(PICTURE)
    letter = {"text": id_, "attachments": [id_, base64.b64encode(b"hi").decode()]}
    assert host.call("mail", letter) == [id_, digest(PICTURE), digest(b"hi")]


def test_a_link_works_once_and_its_file_is_its_callers(host):
    url, id_ = host.link()
    assert "no file has been sent" in host.call("put_raw", {"blob": id_})
    assert httpx2.get(url).status_code == 200
    assert httpx2.post(url, files={"file": b"form"}).status_code == 405
    assert [httpx2.put(url, content=data).status_code for data in (b"first", b"second")] == [201, 404]
    assert httpx2.get(url).status_code == httpx2.put(f"{host.url}/_uploads/{id_}/").status_code == 404
    assert host.call("put_raw", {"blob": id_}) == digest(b"first")
    assert "no file has been sent" in host.call("put_raw", {"blob": id_}, user="bob")


def test_files_are_bounded_in_size(host):
    url, id_ = host.link()
    assert httpx2.put(url, content=b"a" * 20_001).status_code == 413
    assert httpx2.put(url, content=iter([b"a" * 15_000] * 2)).status_code == 413
    assert "no file has been sent" in host.call("put_raw", {"blob": id_})
    letter = {"text": "", "attachments": [host.upload(b"a" * 20_000)] * 3}
    assert "too large for one call" in host.call("mail", letter)


def test_uploads_are_bounded_in_number_and_in_all():
    with serve_in_thread(album(limits=Limits(max_uploads_per_caller=2, max_total_upload_bytes=1))) as url:
        host = Host(url)
        host.upload()
        assert httpx2.put(host.link()[0], content=b"a").status_code == 503
        assert "Limits.max_uploads_per_caller" in host.call("create_upload_link")
        assert host.link(user="bob")


def test_links_and_files_expire():
    with serve_in_thread(album(limits=Limits(upload_lifetime=0.7))) as url:
        host = Host(url)
        (link, _), id_ = host.link(), host.upload()
        time.sleep(0.8)
        assert httpx2.put(link, content=b"a").status_code == 404
        assert "expired" in host.call("put_raw", {"blob": id_})


def test_any_worker_takes_the_file_and_any_reads_it(tmp_path):
    first, second = (album(name="album", backend=f"sqlite:///{tmp_path}/mcp.db") for _ in range(2))
    with serve_in_thread(first) as one, serve_in_thread(second) as other:
        url, id_ = Host(one).link()
        assert httpx2.put(url.replace(one, other), content=PICTURE).status_code == 201
        assert httpx2.put(url, content=b"again").status_code == 404
        assert Host(one).call("put_raw", {"blob": id_}) == digest(PICTURE)


def test_a_link_needs_none_of_the_includes_credentials_and_stays_with_its_tenant():
    app = FastAPI()

    def member(user: Annotated[str, Header()]): ...

    (mcp := McpRouter(auth=who)).add_tool(mail)
    app.include_router(mcp, prefix="/{tenant}", dependencies=[Depends(member)])
    with serve_in_thread(app) as url:
        letter = {"text": "", "attachments": [Host(url, "/a/mcp").upload()]}
        assert Host(url, "/a/mcp").call("mail", letter) == ["", digest(PICTURE)]
        assert "no file has been sent" in Host(url, "/b/mcp").call("mail", letter)


def test_a_link_and_a_file_of_format_1_are_read():
    backend, stored = MemoryBackend(), json.loads(Path(__file__).with_name("format_1.json").read_bytes())
    for key, value in stored["records"].items():
        asyncio.run(backend.write(key, "v1", value, 60))
    with serve_in_thread(album(name="album", backend=backend)) as url:
        assert Host(url).call("add_photo", {"photo": stored["file"]}) == ["a.png", "image/png", digest(b"old")]
        assert httpx2.put(url + stored["link"], content=b"new").status_code == 201
        assert Host(url).call("put_raw", {"blob": stored["link_id"]}) == digest(b"new")


def test_only_a_server_with_a_file_argument_has_the_tool(mcp):
    mcp.add_tool(lambda text="base64": None, name="plain")
    with McpTestClient(app_of(mcp)) as client:
        assert [tool["name"] for tool in client.list_tools()] == ["plain"]

        @mcp.tool
        def scan(paper: Base64Bytes | None = None) -> None: ...

        assert {tool["name"] for tool in client.list_tools()} == {"plain", "scan", "create_upload_link"}


# Last, because no other event loop can start while Playwright runs.
def test_a_person_sends_a_file_in_a_browser(host, page):  # noqa: F811
    url, id_ = host.link()
    page.goto(url)
    page.get_by_label("File").set_input_files({"name": "a#1.gif", "mimeType": "image/gif", "buffer": PICTURE})
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("status")).to_contain_text("Sent.")
    assert host.call("add_photo", {"photo": id_}) == ["a#1.gif", "image/gif", digest(PICTURE)]
