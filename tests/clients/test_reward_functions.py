import pickle
import runpy

import pytest

from hintrl_client import InputError, verl_reward
from hintrl_client.trl_reward import TrlReward


def test_trls_function_takes_texts_and_messages_and_survives_pickling(reward_url):
    reward = pickle.loads(pickle.dumps(TrlReward(reward_url, stop_ids={1})))
    texts = ["\\boxed{0.5}", "\\boxed{3}", "\\boxed{B}", "\\boxed{1}", "\\boxed{7}"]
    columns = {"answer": ["\\frac12", 2, "B", None, 7], "kind": [None, "math", "choice", None, None], "prompts": texts}
    for completions in (texts, [[{"role": "assistant", "content": text}] for text in texts]):
        assert reward(completions=completions, completion_ids=[[1]] * 4 + [[9]], **columns) == [1, 0, 1, None, 0]
    with pytest.raises(InputError, match="no column 'answer'"):
        reward(completions=texts, solution=texts)


def test_verls_functions_work_when_loaded_by_path(reward_url, monkeypatch):
    loaded = runpy.run_path(verl_reward.__file__)
    one = {"data_source": "d", "solution_str": "\\boxed{0.5}", "ground_truth": "1/2", "extra_info": {"index": 3}}
    with pytest.raises(InputError, match="HINTRL_REWARD_URL"):
        loaded["compute_score"](**one)
    assert loaded["compute_score"](**one, url=reward_url) == 1
    monkeypatch.setenv("HINTRL_REWARD_URL", reward_url)
    many = {"solution_strs": ["\\boxed{2}"] * 3, "ground_truths": [2, "3", ""], "extra_infos": [None] * 3}
    assert loaded["compute_scores"](data_sources=["d"] * 3, **many) == [1, 0, 0]
