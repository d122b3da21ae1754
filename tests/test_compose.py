import re
import subprocess
import sys
from pathlib import Path

import pytest
from starlette.datastructures import Headers

from hintrl_services.common.hosts import AllowedHosts
from hintrl_services.inference.vllm.launcher import FLAGS, VARIABLES
from tests.support import compose
from tests.support.forks import start_hintrl
from tests.support.processes import succeeded
from tests.support.runs import Project, select


@pytest.mark.parametrize("cpu", [False, True])
def test_the_stack_is_pinned_ordered_and_private(cpu):
    services = compose.resolved(*["docker-compose.cpu.yml"] * cpu)
    assert {name for name, service in services.items() if "profiles" in service} == {"trainer"}
    for name, service in services.items():
        assert service["user"] == "hintrl" if "build" in service else re.search(r":v?\d+\.\d+", service["image"])
        assert "healthcheck" in service or name in ("download", "trainer")
        assert all(need["condition"] != "service_started" for need in service.get("depends_on", {}).values())
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
        assert all(volume["type"] == "volume" or volume["read_only"] for volume in service.get("volumes", []))
    assert {name for name, service in services.items() if "ports" in service} == {
        "postgres",
        "reward",
        "hints",
        "inference",
        "dashboard",
    }
    assert ("deploy" in services["vllm"]) != cpu
    assert services["vllm"]["command"][-len(FLAGS) :] == FLAGS
    assert VARIABLES.items() <= services["vllm"]["environment"].items()


def test_a_revision_reaches_everything_that_loads_the_model():
    services = compose.resolved(HINTRL_MODEL_REVISION="v1")
    assert [services[name]["command"][1:3] for name in ("download", "vllm")] == [["--revision", "v1"]] * 2
    assert services["inference"]["environment"]["HINTRL_MODEL_REVISION"] == "v1"


def test_only_the_code_file_loosens_a_container_and_only_the_reward_services():
    assert not any("security_opt" in service for service in compose.resolved().values())
    services = compose.resolved("docker-compose.code.yml")
    assert [name for name, service in services.items() if "security_opt" in service] == ["reward"]
    reward = services["reward"]
    assert (reward["environment"]["HINTRL_SANDBOX"], reward["cap_drop"]) == ("bubblewrap", ["ALL"])
    assert "volumes" not in reward


@pytest.mark.parametrize(
    ("files", "variables", "expected"),
    [
        ([], {}, "--gpu-memory-utilization 0.4 --max-model-len auto"),
        ([], {"HINTRL_VLLM_ARGS": "--enable-lora"}, "--gpu-memory-utilization 0.4 --max-model-len auto --enable-lora"),
        (
            [],
            {"HINTRL_VLLM_SHARE": "0.9", "HINTRL_VLLM_CONTEXT": "6144"},
            "--gpu-memory-utilization 0.9 --max-model-len 6144",
        ),
        (
            ["docker-compose.cpu.yml"],
            {"HINTRL_VLLM_ARGS": "--enable-lora"},
            "--dtype float32 --kv-cache-memory-bytes 2G --max-model-len 2048 --enable-lora",
        ),
    ],
)
def test_more_flags_for_vllm_leave_its_limits_in_place(files, variables, expected):
    assert compose.resolved(*files, **variables)["vllm"]["environment"]["VLLM_MORE_ARGS"].split() == expected.split()


def test_a_clone_has_every_folder_that_is_mounted():
    """Docker would make a missing one as root, and the user could not write there."""
    volumes = [volume for service in compose.resolved().values() for volume in service.get("volumes", [])]
    folders = [Path(volume["source"]) for volume in volumes if volume["type"] == "bind"]
    assert {folder.name for folder in folders} == {"examples", "data"}
    assert all(any(folder.iterdir()) for folder in folders)


def test_each_service_allows_its_own_name_and_those_that_the_user_adds():
    services = compose.resolved(HINTRL_ALLOWED_HOSTS="proxy.example")
    for name in ("reward", "hints", "inference", "dashboard"):
        hosts = AllowedHosts(services[name]["environment"]["HINTRL_ALLOWED_HOSTS"])
        asked = [f"{name}:8101", "127.0.0.1:8101", "proxy.example", "other.example"]
        assert [hosts.foreign_header(Headers({"host": host})) for host in asked] == [None, None, None, "Host"]


def test_one_variable_changes_the_model_everywhere():
    assert "SmolLM2" not in str(compose.resolved(HINTRL_MODEL="other/model"))


def test_the_inference_service_fronts_vllm_without_torch():
    blocked = "import sys; sys.modules['torch'] = None; import hintrl.cli, hintrl_services.inference.app"
    assert subprocess.run([sys.executable, "-c", blocked]).returncode == 0


def test_the_files_own_commands_start_services_that_train(tmp_path, guesser, postgres_url, redis_server):
    """With no vLLM at its URL's place, the inference service runs the built-in engine."""
    project = Project(tmp_path, guesser)
    with compose.running(tmp_path, guesser, postgres_url, redis_server.url, "") as trainer:
        succeeded(start_hintrl(*trainer, project.config, "--set", "data.holdout=2").result())
    assert select(postgres_url, "SELECT count(*) FROM metrics WHERE name = 'logprob_gap_max' AND value < 1e-4") == [
        (3,)
    ]
    assert redis_server.client.keys("hintrl:samples:*")
