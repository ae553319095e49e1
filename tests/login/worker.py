"""One worker of an app that nginx serves under /api."""

import os

from tests.support.login import build, check_password


def create_app(url=None, store=None):
    url = url or os.environ["PUBLIC_URL"]
    return build(
        store or os.environ["STORE"],
        resource=f"{url}/mcp",
        issuer=url,
        password=check_password,
        default_scopes=["read"],
        clients=[{"client_id": "suite", "client_name": "Suite", "redirect_uris": ["http://127.0.0.1/callback"]}],
    )
