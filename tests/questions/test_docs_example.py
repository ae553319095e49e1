import runpy

import pytest

from tests.support.questions import User, accept, connect
from tests.support.servers import ROOT


@pytest.mark.anyio
@pytest.mark.parametrize(("sure", "text"), [(True, "Refunded a kettle (late)."), (False, "Nothing was refunded.")])
async def test_a_refund_is_asked_about_and_confirmed(era, sure, text):
    example = runpy.run_path(str(ROOT / "docs/examples/questions.py"))
    async with connect(example["app"], era, answer=User(accept(reason="late"), accept(confirm=sure))) as client:
        assert (await client.call_tool("refund_order", {"order_id": 1})).text == text
    assert (1 in example["orders"]) != sure
