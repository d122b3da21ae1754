"""How long the clients of a run wait, for services that it starts and for others."""

from contextlib import ExitStack, contextmanager

import psutil
import pytest

from hintrl.runtime.background import BackgroundLoop
from hintrl.stack import child_process
from hintrl.stack.services import Connector
from hintrl_client import AsyncHintClient, AsyncRewardClient, HintrlError, ServiceError, watchdog
from tests.support.freezing import frozen
from tests.support.processes import serve
from tests.support.waiting import wait_for

QUERIES = [{"question": "Q", "answer": "1"}]


@contextmanager
def connecting(retry_for):
    with BackgroundLoop() as background, ExitStack() as stack:
        yield Connector(stack, background, retry_for)


def embed(connector, client_class, **variables):
    """Returns the function that waits for the client, and the service's process."""
    before = set(psutil.Process().children())
    ready = connector.connect(client_class, None, **variables)
    (child,) = set(psutil.Process().children()) - before
    return ready, child


def test_an_embedded_service_that_freezes_as_it_starts_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(watchdog, "MIN_SILENCE", 0)
    with connecting(1) as connector:
        ready, child = embed(connector, AsyncRewardClient)
        with frozen(child.pid), pytest.raises(ServiceError, match="hangs"):
            ready()


def test_an_embedded_service_gets_the_whole_deadline_for_its_database_and_none_once_it_has_died(
    postgres, postgres_url, caplog
):
    with pytest.raises(HintrlError, match="the embedded hints service has stopped"), connecting(100_000) as connector:  # noqa: PT012
        ready, child = embed(connector, AsyncHintClient, database_url=postgres_url)
        client = ready()
        with frozen(postgres.pid):
            lookup = connector.background.start(client.lookup(QUERIES))
            wait_for(lambda: "answered 503" in caplog.text)
        assert "waiting up to 100000 s" in caplog.text
        assert lookup.result()[0].status == "missing"
        child.kill()
        connector.background.run(client.lookup(QUERIES))


def test_a_teacher_that_hangs_behind_a_shared_hint_service_is_waited_for_only_until_the_runs_deadline(tmp_path):
    patient = {
        "teacher_timeout": 100_000,
        "teacher_retry_for": 100_000,
        "database_url": f"sqlite:///{tmp_path}/hints.db",
    }
    with (
        serve("reward") as teacher,  # once frozen, any server will do
        serve("hints", teacher_url=teacher.url, teacher_model="sage", **patient) as hints,
        connecting(5) as connector,
        frozen(teacher.process.pid),
    ):
        (result,) = connector.background.run(connector.connect(AsyncHintClient, hints.url)().lookup(QUERIES))
    assert (result.status, "the teacher hangs" in result.reason) == ("error", True)


def test_a_childs_last_warning_is_relayed(tmp_path, caplog):
    with (tmp_path / "log").open("w+b", buffering=0) as output, child_process._relay_warnings("reward", output):
        output.write(b"warning: last words\n")
    assert "the reward service: last words" in caplog.text
