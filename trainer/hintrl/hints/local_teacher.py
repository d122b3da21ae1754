"""A teacher on the built-in engine, for a user with no larger model and no server."""

from collections.abc import Sequence

from hintrl.config.prompt_settings import Example, PromptConfig
from hintrl.rollout.prompts import PromptBuilder, load_prompts
from hintrl_client import HintrlError
from hintrl_engine.decoding.engine import Engine
from hintrl_engine.model.loading import load_model, local_device
from hintrl_engine.sampler import Sampler, SampleRequest
from hintrl_services.hints.teacher import Message, Reply

MAX_TOKENS = 96


class LocalTeacher:
    def __init__(self, model: str, sampler: Sampler | None = None) -> None:
        """Loads the model, unless `sampler` runs it already."""
        self.name = model
        self._plain, self._context = load_prompts(model, PromptConfig())
        self._engine = sampler or Engine(load_model(model, local_device()))

    async def reply(self, messages: Sequence[Message], *, seed: int, max_tokens: int, temperature: float) -> Reply:
        """Samples a reply. `messages` are few-shot pairs of a question and a response, and then the request."""
        *few_shot, request = (message.content for message in messages)
        tokenizer = self._plain.tokenizer
        config = PromptConfig(
            system="",
            examples=[Example(question=q, response=r) for q, r in zip(few_shot[::2], few_shot[1::2], strict=True)],
            template_args={"enable_thinking": False} if "enable_thinking" in str(tokenizer.chat_template) else {},
        )
        prompts = PromptBuilder(config, tokenizer, eos_ids=self._plain.stop)
        prompt = prompts.encode(request)
        if self._context and len(prompt) + max_tokens > self._context:
            raise HintrlError(
                f"a prompt of {len(prompt)} tokens and the reply pass the model's context of {self._context}"
            )
        (sample,) = await self._engine.sample(SampleRequest(prompt, (seed,), temperature, max_tokens, prompts.stop))
        return Reply(prompts.completion(sample), cut_off=sample.finish_reason == "length")

    async def aclose(self) -> None:
        await self._engine.sync(0)
