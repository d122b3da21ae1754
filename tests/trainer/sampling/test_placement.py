import shlex
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from hintrl.sampling import service, standalone
from hintrl.sampling.placement import Placement
from hintrl_client import InputError
from hintrl_engine.model_source import ModelSource
from hintrl_services.inference.settings import InferenceSettings
from hintrl_services.inference.vllm.launcher import VllmProcess, warn_of_hidden_gpus
from tests.support.groups import make_config
from tests.support.waiting import wait_for

UUID, OTHER = "GPU-8932f937-d72c", "GPU-51aa0c1e-77b0"


@pytest.fixture
def see(monkeypatch):
    def see(visible, ranks=1):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
        if visible is None:
            monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

    return see


@pytest.mark.parametrize(
    ("visible", "ranks", "replicas", "started", "shared"),
    [
        (None, 1, ["trainer"], ["0"], True),
        ("3", 1, ["trainer"], ["3"], True),
        ("5, 2,7", 2, ["trainer", "7"], ["5", "2", "7"], True),
        (UUID, 1, ["trainer"], [UUID], True),
        ("3", 1, ["0"], ["0"], False),
        ("3,10", 1, ["10"], ["10"], False),
        ("1", 1, ["10"], ["10"], False),
        (None, 2, ["1,2"], ["1,2"], True),
        (f"{UUID},{OTHER}", 1, [OTHER], [OTHER], False),
        (UUID, 1, [UUID[:12]], [UUID[:12]], True),
        (UUID, 1, ["0"], ["0"], True),
        (None, 1, [UUID], [UUID], True),
        (UUID, 1, ["cpu"], ["cpu"], False),
        ("", 1, ["0"], ["0"], False),
    ],
)
def test_replicas_start_where_they_are_named_and_sharing_is_seen(visible, ranks, replicas, started, shared, see):
    see(visible, ranks)
    placement = Placement.of(make_config(vllm__replicas=replicas))
    assert (placement.replicas, placement.colocated, placement.sleeps) == (started, shared, shared)


def test_staleness_says_that_a_number_is_not_the_trainers_uuid(see):
    see(UUID)
    assert not Placement.of(make_config(vllm__replicas=["4"], rollout__staleness=1)).colocated


def test_the_trainers_gpu_is_refused_where_it_means_nothing(see):
    with pytest.raises(InputError, match="an entry of its own"):
        make_config(vllm__replicas=["trainer,1"])
    see("")
    with pytest.raises(InputError, match="leaves the trainer no GPU"):
        _ = Placement.of(make_config(vllm__replicas=["trainer"])).replicas


@pytest.mark.parametrize(
    ("visible", "replicas", "warned"),
    [
        ("3", ["0", "3,4"], "GPU 0, 4,"),
        (UUID, ["0"], "GPU 0,"),
        ("3,4", ["4", "trainer", "cpu"], ""),
        (None, ["9"], ""),
    ],
)
def test_a_gpu_outside_the_visible_ones_is_a_warning(visible, replicas, warned, see, caplog):
    see(visible)
    warn_of_hidden_gpus(replicas)
    assert warned in caplog.text
    assert bool(caplog.text) == bool(warned)


class Started(Exception):
    """Stops a command at the point where it would start the inference service."""


@pytest.mark.parametrize(
    ("command", "settings", "cap", "sleep"),
    [
        ("train", {"replicas": ["trainer"]}, "0.4", True),
        ("train", {"replicas": ["3"], "sleep": False}, "0.4", False),
        ("train", {"replicas": ["3"], "args": ["--enforce-eager"]}, "0.4", True),
        ("train", {"replicas": ["3"], "args": ["--gpu-memory-utilization", "0.6"]}, "0.6", True),
        ("train", {"replicas": ["3", "3"]}, "0.2", True),
        ("train", {"replicas": ["4", "4"]}, "0.45", False),
        ("train", {"replicas": ["4"]}, None, False),
        ("train", {"replicas": ["cpu"], "sleep": True}, None, False),
        ("probe", {"replicas": ["trainer"]}, "0.4", False),
        ("probe", {"replicas": ["4"]}, None, False),
        ("eval", {"replicas": ["trainer"]}, None, False),
    ],
)
def test_a_shared_card_is_always_capped(command, settings, cap, sleep, see, guesser, tmp_path):
    def connect(client_class, url, **variables):
        raise Started(variables)

    see("3,4")
    config = make_config(**{f"vllm__{name}": value for name, value in settings.items()}, prompt__max_tokens=100)

    def start(stack):
        connector = SimpleNamespace(stack=stack, connect=connect)
        if command == "train":
            service.start_service(connector, config, str(guesser), tmp_path, tmp_path, lora_rank=0, use="training")
        scoring_model = SimpleNamespace() if command == "probe" else None
        standalone.open_sampler(connector, str(guesser), config, None, scoring_model)

    with ExitStack() as stack, pytest.raises(Started) as started:
        start(stack)
    (variables,) = started.value.args
    words = shlex.split(variables["vllm_args"])
    flags = dict(zip(words, [*words[1:], None], strict=True))
    assert (flags.get("--gpu-memory-utilization"), "--enable-sleep-mode" in flags) == (cap, sleep)
    assert flags["--max-model-len"] == "1124"
    assert "trainer" not in variables["vllm_replicas"]
    assert command != "train" or Placement.of(config).memory_share() == float(cap or 1)


@pytest.mark.parametrize("trusted", [False, True])
def test_a_revision_and_trust_reach_the_vllm_that_a_run_starts(trusted, guesser, tmp_path):
    config = make_config(vllm__replicas=["cpu"], vllm__command="echo")
    connector = SimpleNamespace(connect=lambda client_class, url, **variables: lambda: variables)
    model = ModelSource(str(guesser), "v1", trusted)
    variables = service.start_service(connector, config, model, tmp_path, tmp_path, lora_rank=0, use="training")
    with closing(VllmProcess(InferenceSettings(**variables), "cpu", log := tmp_path / "log")):
        wait_for(log.read_text)
    words = set(log.read_text().split())
    assert {"--revision=v1", "--tokenizer-revision=v1", "--code-revision=v1"} <= words
    assert ("--trust-remote-code" in words) == trusted
