import pytest

from hintrl.reports.waiting import advise


def remote(**rollout):
    return {"vllm": {"replicas": ["1"]}, "rollout": rollout}


@pytest.mark.parametrize(
    ("settings", "learner", "sampler", "grading", "named"),
    [
        ({}, 0.5, 0.5, 0, "same hardware"),
        (remote(staleness=4, prompts=32), 0.5, 0.0, 0, "rollout.max_groups"),
        (remote(), 0.5, 0.5, 0, "rollout.streaming = true"),
        (remote(streaming=True), 0.4, 0.3, 0, "rollout.staleness = 4"),
        (remote(staleness=4), 0.2, 0.2, 0, "rollout.staleness = 6"),
        (remote(staleness=4, partial_rollouts=False), 0.2, 0.2, 0, "rollout.partial_rollouts = true"),
        (remote(staleness=4, max_groups=256), 0.5, 0.0, 0.5, "give vllm.replicas more GPUs"),
        (remote(staleness=4), 0.0, 0.5, 0, "more ranks"),
        (remote(), 0.8, 0.7, 0.6, "HINTRL_REWARD_WORKERS"),
        (remote(), 0.8, 0.7, 0.0, "hints generate"),
    ],
)
def test_the_advice_names_what_would_help(settings, learner, sampler, grading, named):
    assert named in advise(settings, learner, sampler, grading, 0.1)


def test_a_vllm_that_sleeps_is_not_told_to_work_during_updates():
    assert "same hardware" in advise(remote(), 0.5, 0.5, 0, 0.3, sleeps=True)


def test_a_slow_sync_is_not_blamed_on_the_update():
    assert "Syncing the weights took 60%" in advise(remote(staleness=1), 0.05, 0.7, 0, 0.6)


def test_two_busy_sides_need_no_advice():
    assert not advise(remote(staleness=4), 0.05, 0.05, 0.5, 0.1)
