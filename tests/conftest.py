import logging
import os
import uuid
from pathlib import Path

import pytest

# Before anything imports torch or the hub's client. One thread is the fastest for tiny models.
os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
if "TEST_DEVICE" not in os.environ:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
# Downloaded models stay where they are, though each test gets a cache folder of its own.
_cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
os.environ.setdefault("HF_HUB_CACHE", str(Path(os.environ.get("HF_HOME", _cache / "huggingface")) / "hub"))
os.environ.setdefault("MPLCONFIGDIR", str(_cache / "matplotlib"))
pytest.register_assert_rewrite("tests.support")

from tests.support import processes, servers  # noqa: E402


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no worker is left with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow and "training" not in item.path.parts)


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test reads the user's settings or hint store."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HINTRL_")]:
            patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _default_logging():
    """`hintrl.train` gives the packages' loggers a level and a handler, which must not reach the next test."""
    for logger in map(logging.getLogger, ("hintrl", "hintrl_services", "hintrl_client")):
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(os.environ.get("TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"the public data sets are not in {folder}; TEST_DATA names their folder")
    return folder


@pytest.fixture(scope="session")
def reward_url(_isolated):
    with processes.serve("reward", reward_deadline=2, sandbox="bubblewrap") as served:
        yield served.url


@pytest.fixture(scope="session")
def hints_url(_isolated, tmp_path_factory):
    with processes.serve("hints", database_url=f"sqlite:///{tmp_path_factory.mktemp('hints')}/hints.db") as served:
        yield served.url


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres_server() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres.url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres.url}/{name}"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    return f"sqlite:///{tmp_path}/test.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def redis_server():
    server = servers.RedisServer()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def guesser(tmp_path_factory):
    from tests.support.models import save_guesser

    return save_guesser(tmp_path_factory.mktemp("guesser"))


@pytest.fixture(scope="session")
def ranks():
    from hintrl.learner.ranks import init_distributed

    return init_distributed()


@pytest.fixture(scope="session")
def vllm_url(tmp_path_factory):
    from tests.support import vllm

    if url := os.environ.get("VLLM_URL"):
        yield url
    else:
        with vllm.started(tmp_path_factory.mktemp("vllm") / "log", f"{vllm.FLOAT32} --enable-lora") as url:
            yield url
