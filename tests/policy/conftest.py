import pytest

from tests.support.sources import SOURCES, Bench, other_service


@pytest.fixture(scope="session")
def service():
    with other_service() as service:
        yield service


@pytest.fixture(params=SOURCES)
def bench(request, service):
    """A router with each source of tools in turn."""
    Bench.current = Bench(request.param, service)
    yield Bench.current
    Bench.current = None
