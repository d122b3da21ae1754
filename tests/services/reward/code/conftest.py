import pytest

from tests.support.processes import serve
from tests.support.servers import RedisServer, find_program


@pytest.fixture(scope="session", autouse=True)
def _bubblewrap():
    find_program("bwrap")


@pytest.fixture(scope="session")
def code_cache():
    server = RedisServer()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def strict(_isolated, code_cache):
    """A service with small limits and one worker in each pool, so that one program follows another in a sandbox."""
    limits = {"code_seconds": 1, "code_memory_mb": 128, "code_output_mb": 1, "code_workers": 1}
    with serve("reward", sandbox="bubblewrap", redis_url=code_cache.url, secret="sesame", **limits) as served:
        yield served


@pytest.fixture(scope="session")
def roomy(_isolated):
    """A service with small limits, but for time."""
    with serve("reward", sandbox="bubblewrap", code_memory_mb=128, code_output_mb=1, reward_workers=1) as served:
        yield served
