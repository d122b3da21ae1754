"""A sampler whose output a test writes."""

import asyncio
import random

from hintrl_engine.sampler import Sample
from tests.support import models


class ScriptedSampler:
    """`script` maps a prompt's text and how often it was asked before to the texts of the samples.

    A text that ends in "..." is cut off. Answers come back in a shuffled order.
    """

    def __init__(self, script, tokenizer=None):
        self.script, self.tokenizer = script, tokenizer or models.tokenizer()
        self.requests, self.version = [], 0

    async def sample(self, request):
        asked_before = sum(earlier.prompt == request.prompt for earlier in self.requests)
        self.requests.append(request)
        await asyncio.sleep(random.Random(request.seeds[0]).random() / 50)
        texts = self.script(self.tokenizer.decode(request.prompt), asked_before)
        return [self._sample(text) for text, _ in zip(texts, request.seeds, strict=False)]

    def _sample(self, text):
        cut_off = isinstance(text, str) and text.endswith("...")
        tokens = self.tokenizer.encode(text, add_special_tokens=False) if isinstance(text, str) else list(text)
        tokens += [] if cut_off else [self.tokenizer.eos_token_id]
        return Sample(tuple(tokens), (-0.5,) * len(tokens), "length" if cut_off else "stop", self.version)

    async def sync(self, version):
        self.version = version
