import runpy

import pytest

from tests.support.questions import NEW, connect
from tests.support.servers import ROOT


@pytest.mark.anyio
async def test_a_rest_update_reaches_a_subscriber(era):
    app = runpy.run_path(str(ROOT / "docs/examples/subscriptions.py"))["app"]
    async with connect(app, era) as client, connect(app, path="/status/mail") as rest:
        stream = await client.listen(resources=["status://mail"])
        if era == NEW:
            await stream.next_message()
        assert (await rest.http("PUT", {"text": "down"})).status_code == 200
        assert (await stream.next_message())["params"]["uri"] == "status://mail"
        assert (await client.read_resource("status://mail")).text == "down"
