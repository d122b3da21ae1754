import pytest

from tests.support.collecting import by_difficulty, make_collector
from tests.support.groups import make_config


@pytest.fixture
def collector(reward_url, hints_url):
    def make(script=by_difficulty, *, rewards=reward_url, reward=None, **settings):
        return make_collector(make_config(**settings), script, rewards, hints_url, reward)

    return make
