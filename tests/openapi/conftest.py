from types import SimpleNamespace

import pytest
from fastapi import FastAPI, Request, Response

from tests.support.servers import serve_in_thread


@pytest.fixture(scope="package")
def _recorder():
    app, state = FastAPI(), SimpleNamespace()

    @app.api_route("/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE", "QUERY", "COPY"])
    async def record(request: Request):
        url = f"{request.scope['raw_path'].decode()}?{request.scope['query_string'].decode()}".rstrip("?")
        state.seen.append(
            SimpleNamespace(method=request.method, url=url, headers=request.headers, body=await request.body())
        )
        return state.answer

    with serve_in_thread(app) as state.url:
        yield state


@pytest.fixture
def service(_recorder):
    """A service that keeps each request in `seen`, and answers with `answer`."""
    _recorder.seen, _recorder.answer = [], Response(b"{}", media_type="application/json")
    return _recorder
