"""Makes a model's PromptBuilder from its files. Importing this loads transformers."""

from collections.abc import Sequence

from hintrl.config.settings import PromptConfig
from hintrl.rollout.prompts import PromptBuilder
from hintrl_engine.model.loading import load_causal_config
from hintrl_engine.model_files import declared_eos, load_tokenizer


def load_prompts(model: str, config: PromptConfig, stop_tokens: Sequence[str] = ()) -> tuple[PromptBuilder, int | None]:
    """Returns the model's prompt builder, and the length of its context if it has one."""
    architecture = load_causal_config(model)
    eos_ids = declared_eos(model, architecture)
    prompts = PromptBuilder(config, load_tokenizer(model), eos_ids=eos_ids, stop_tokens=stop_tokens)
    return prompts, getattr(architecture.get_text_config(), "max_position_embeddings", None)
