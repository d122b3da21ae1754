import pytest

from hintrl import InputError
from hintrl.studies.plan import parse_arm, parse_seeds, parse_variation, plan
from tests.support.runs import Project


@pytest.fixture
def planned(tmp_path):
    config = Project(tmp_path, "model").config

    def make(*vary, arms=(), seeds="0,1", common=()):
        axes = [*filter(None, [list(map(parse_arm, arms))]), *map(parse_variation, vary)]
        return plan(config, tmp_path / "my sweep?", common, axes, parse_seeds(seeds))

    return make


def test_every_combination_is_a_run_in_one_audit_a_seed_at_a_time(planned, tmp_path):
    arms = ["plain: method=grpo", "again: method=retry guidance.rounds=2 'prompt.system=Try {seed}, twice.'"]
    runs = planned("optimizer.lr=1e-5, 2e-5", arms=arms, seeds="3-4")
    assert [run.name for run in runs[:5]] == [
        *(f"{arm}_lr-{lr}_seed-3" for arm in ("plain", "again") for lr in ("1e-5", "2e-5")),
        "plain_lr-1e-5_seed-4",
    ]
    last = runs[-1].config
    assert (last.arm, last.guidance.rounds, last.optimizer.lr, last.seed) == ("again", 2, 2e-5, 4)
    assert (last.prompt.system, last.output) == ("Try 4, twice.", f"{tmp_path}/my sweep?/again_lr-2e-5_seed-4")
    assert len({run.config.audit.url for run in runs}) == 1
    assert [run.needs_checks for run in runs] == [True] * 4 + [False, False, True, True]


def test_a_setting_that_makes_two_methods_one_is_a_warning_and_so_is_no_evaluation(planned, caplog):
    planned("method=hint,hint-pooled,grpo,dapo,rpg-urkl,chord", common=["data.holdout=2"])
    assert not caplog.text
    planned("method=hint,hint-pooled", common=["objective.baseline=pooled"])
    assert "the methods differ in objective.baseline, but it is set to 'pooled'" in caplog.text
    assert "no run will be evaluated" in caplog.text


def test_a_named_audit_is_kept_and_so_is_the_configs_seed(planned):
    (run,) = planned(seeds="", common=["audit.url=postgresql://db/audit", "data.holdout_seed={seed}"])
    assert (run.name, run.config.audit.url) == ("seed-0", "postgresql://db/audit")


def test_commas_in_lists_and_quotes_stay_and_any_value_makes_a_safe_folder(planned):
    runs = planned("data.train=['a.jsonl', 'b.jsonl'],../../c.jsonl,'d,e.csv'", seeds="0")
    assert [run.config.data.train for run in runs] == [["a.jsonl", "b.jsonl"], "../../c.jsonl", "d,e.csv"]
    assert not any("/" in run.name or " " in run.name for run in runs)


@pytest.mark.parametrize(
    ("vary", "options", "cause"),
    [
        (["method=grpo,hnt"], {}, "^hnt: .*did you mean hint"),
        (["method=retry,grpo"], {"common": ["guidance.rounds=2"]}, "^grpo: .*guidance.rounds would do nothing"),
        (["optimizer.rate=1,2"], {}, "unknown key optimizer.rate"),
        (["method"], {}, "write KEY=A,B"),
        (["method=grpo,"], {}, "one of its values is empty"),
        (["method=grpo,grpo"], {}, "grpo occurs twice"),
        (["method=grpo,hint"], {"arms": ["a: method=retry"]}, "method occurs twice in --vary and --arm"),
        (["seed=1,2"], {}, "use --seeds"),
        ([], {"common": ["output=x"]}, "use --output"),
        ([], {"arms": ["a:", "A:"]}, "a_seed-0 occurs twice"),
        ([], {"arms": ["method=grpo"]}, "write a short name, a colon"),
        ([], {"arms": ["a: 'method=grpo"]}, "No closing quotation"),
        ([], {"seeds": "1,one"}, "'one' is no seed"),
        ([], {"seeds": "1,0-2"}, "1 occurs twice"),
        ([], {"seeds": "0-999999999"}, "at most 1000"),
        (["steps=1,2"], {"seeds": "1-600"}, "1,200 runs, and the limit is 1,000"),
    ],
)
def test_a_faulty_sweep_is_refused_with_its_cause(planned, vary, options, cause):
    with pytest.raises(InputError, match=cause):
        planned(*vary, **options)
