"""Finds out from config.json alone whether a model can be trained as the config asks, and served during training."""

import logging

from hintrl.config.settings import Config
from hintrl_client import InputError
from hintrl_engine.model.loading import empty_network, load_causal_config

log = logging.getLogger(__name__)


def check_model(config: Config) -> None:
    """Refuses now what would otherwise fail when the weights have loaded, or at the first sync."""
    architecture = load_causal_config(config.model.source)
    if config.samples_remotely and getattr(architecture, "quantization_config", None):
        raise InputError(
            f"{config.model.name} is quantised, and the inference service could not load trained weights in its "
            "layout. Use the model's bfloat16 release."
        )
    if config.lora.rank and config.lora.targets:
        _check_targets(config)


def _check_targets(config: Config) -> None:
    import torch

    from hintrl.learner.lora import add_adapter, linear_layers

    network = empty_network(config.model.source, torch.float32)
    with torch.device("meta"):
        servable, head = set(linear_layers(network)), network.get_output_embeddings()
        if head.weight is not network.get_input_embeddings().weight:
            servable |= {name for name, module in network.named_modules() if module is head}
        matched = add_adapter(network, config.lora).base_model
    if not matched.targeted_parameter_names:  # a mixture's stacked experts go by other names than their targets
        for target in config.lora.targets:
            if not any(f".{name}".endswith(f".{target}") for name in matched.targeted_module_names):
                log.warning("lora.targets: %s does nothing, since the text model has no such layer", target)
    adapted = {name.partition(".lora_")[0] for name, _ in network.named_parameters() if ".lora_" in name}
    if config.samples_remotely and (others := sorted(adapted - servable)):
        raise InputError(
            f"lora.targets includes {others[0].removesuffix('.base_layer')}, and the inference service takes adapters "
            "only for linear layers with a matrix of their own: no experts, embeddings or tied head. "
            "Leave it out of lora.targets, or unset them."
        )
