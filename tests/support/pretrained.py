"""The one pretrained model that tests use. `python -m tests.support.pretrained` downloads it."""

import pytest
from huggingface_hub import try_to_load_from_cache

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def name_or_skip():
    if not isinstance(try_to_load_from_cache(NAME, "model.safetensors"), str):
        pytest.skip(f"{NAME} has not been downloaded: run `make model`")
    return NAME


if __name__ == "__main__":
    # As a run loads it, file by file. `hf download` needs the repository's listing, which a mirror may not serve.
    from transformers import AutoModelForCausalLM, AutoTokenizer

    AutoTokenizer.from_pretrained(NAME)
    AutoModelForCausalLM.from_pretrained(NAME)
