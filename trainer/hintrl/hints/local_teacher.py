"""A teacher on the built-in engine, for a user with no larger model and no server."""

import logging
from collections.abc import Sequence

from hintrl.config.prompt_settings import PromptConfig
from hintrl.records.problem import Problem, Turn
from hintrl.rollout.prompts import PromptBuilder, load_prompts
from hintrl.rollout.template_checks import find_fault
from hintrl_client import HintrlError
from hintrl_engine.decoding.engine import Engine
from hintrl_engine.model.loading import load_model, local_device
from hintrl_engine.model_source import NameOrSource
from hintrl_engine.sampler import Sampler, SampleRequest
from hintrl_services.hints.teacher import Message, Reply

log = logging.getLogger(__name__)

MAX_TOKENS = 96

_EXCHANGE = (Turn("user", ""), Turn("assistant", ""))


class LocalTeacher:
    def __init__(self, model: NameOrSource, sampler: Sampler | None = None) -> None:
        """Loads the model, unless `sampler` runs it already."""
        self.name = str(model)
        config = PromptConfig(system="")
        prompts, self._context = load_prompts(model, config)
        if prompts.template and prompts.template.reads("enable_thinking"):
            config = PromptConfig(system="", template_args={"enable_thinking": False})
        self._prompts = PromptBuilder(config, prompts.tokenizer, eos_ids=prompts.stop)
        self._takes_examples = True
        if prompts.template and (fault := find_fault(prompts.template, config, _EXCHANGE)):
            log.warning("%s writes hints without having seen examples, since %s", model, fault)
            self._takes_examples = False
        self._engine = sampler or Engine(load_model(model, local_device()))

    async def reply(self, messages: Sequence[Message], *, seed: int, max_tokens: int, temperature: float) -> Reply:
        """Samples a reply to the last message, and returns it without its thinking and the template's markers."""
        *earlier, request = (Turn(message.role, message.content) for message in messages)
        prompts = self._prompts
        prompt = prompts.build(
            Problem(request.content, "", earlier_turns=tuple(earlier) if self._takes_examples else ())
        )
        if self._context and len(prompt) + max_tokens > self._context:
            raise HintrlError(
                f"a prompt of {len(prompt)} tokens and the reply pass the model's context of {self._context}"
            )
        (sample,) = await self._engine.sample(SampleRequest(prompt, (seed,), temperature, max_tokens, prompts.stop))
        thought, answer = prompts.reply_format.split(prompts.completion(sample))
        unclosed = prompts.opens_thinking(prompt) if thought is None else ""
        return Reply(unclosed + answer, cut_off=sample.finish_reason == "length")

    async def aclose(self) -> None:
        await self._engine.sync(0)
