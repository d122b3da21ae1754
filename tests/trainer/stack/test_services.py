from contextlib import ExitStack

import psutil
import pytest

from hintrl.runtime.background import BackgroundLoop
from hintrl.stack.services import Connector
from hintrl_client import AsyncRewardClient, ServiceError, watchdog
from tests.support.freezing import frozen


def test_an_embedded_service_that_freezes_as_it_starts_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(watchdog, "MIN_SILENCE", 0)
    before = set(psutil.Process().children())
    with BackgroundLoop() as background, ExitStack() as stack:
        ready = Connector(stack, background, 1).connect(AsyncRewardClient, None)
        (child,) = set(psutil.Process().children()) - before
        with frozen(child.pid), pytest.raises(ServiceError, match="hangs"):
            ready()
