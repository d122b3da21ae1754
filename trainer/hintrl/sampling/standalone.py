"""Opens a sampler for a saved model, outside training."""

import tempfile
import uuid
from pathlib import Path

import platformdirs

from hintrl.config.settings import ModelConfig, RolloutConfig, SamplingConfig
from hintrl.rollout.prompts import PromptBuilder
from hintrl.sampling.service import Use, check_served_model, leased_sampler, start_service
from hintrl.sampling.weight_sources import SavedWeights
from hintrl.stack.services import Connector
from hintrl_client import AsyncInferenceClient
from hintrl_engine import model_files
from hintrl_engine.decoding.engine import Engine
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.loading import load_model, local_device
from hintrl_engine.model_source import NameOrSource
from hintrl_engine.sampler import Sampler


def load_policy(model: NameOrSource, config: ModelConfig) -> CausalModel:
    return load_model(model, local_device(), config.precision, share_prefixes=config.share_prefixes)


def builtin_engine(model: CausalModel, rollout: RolloutConfig) -> Engine:
    return Engine(model, max_rows=rollout.max_rows, cache_tokens=rollout.cache_tokens, graphs=rollout.cuda_graphs)


def open_sampler(
    connector: Connector,
    model: NameOrSource,
    config: SamplingConfig,
    prompts: PromptBuilder,
    loaded: CausalModel | None = None,
) -> tuple[Sampler, int | None]:
    """Returns a sampler and, if it is remote, the service's context length, which may be below the model's."""
    if not config.samples_remotely:
        return builtin_engine(loaded or load_policy(model, config.model), config.rollout), None
    if url := config.services.inference_url:
        client = connector.connect(AsyncInferenceClient, url)()
    else:
        folder = Path(connector.stack.enter_context(tempfile.TemporaryDirectory(prefix="hintrl-")))
        logs = platformdirs.user_log_path("hintrl", ensure_exists=True)
        rank = model_files.adapter_settings(model).get("r", 0)
        use: Use = "sampling" if loaded is None else "scoring"
        client = start_service(connector, config, model, folder, logs, lora_rank=rank, use=use)
    context = connector.background.run(check_served_model(client, model, prompts))
    run = f"eval of {str(model)[-100:]} ({uuid.uuid4().hex[:8]})"
    sampler = leased_sampler(connector, client, run, SavedWeights(model), None)
    connector.background.run(sampler.sync(0))
    return sampler, context
