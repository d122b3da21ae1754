import time

import httpx


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def wait_for_no_lease(inference_url):
    """A run of an earlier test may have ended without giving its lease up."""
    wait_for(lambda: not httpx.get(f"{inference_url}/v1/weights").json()["lease"])
