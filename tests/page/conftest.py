import pytest

from tests.page.shop import Shop
from tests.support.browser import faults, launch_browser, page, tab  # noqa: F401
from tests.support.servers import serve_in_thread

# Not for the session: while Playwright runs, its event loop keeps async tests from starting theirs.
browser = pytest.fixture(launch_browser, scope="package", name="browser")


@pytest.fixture(scope="package")
def running_shop():
    shop = Shop()
    with serve_in_thread(shop.app) as shop.url:
        yield shop


@pytest.fixture
def shop(running_shop):
    running_shop.reset()
    yield running_shop
    running_shop.release.set()
