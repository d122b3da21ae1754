"""The reward and hint services, for a script or a notebook."""

import asyncio
import os
import secrets
from contextlib import ExitStack
from typing import Self

from hintrl.stack.child_process import open_service
from hintrl_client import HintClient, RewardClient

_START_SECONDS = 300


class Services:
    """Runs the reward and hint services as child processes on loopback, for a `with` or `async with` block.

    They also end with this process. `variables` are their HINTRL_* settings in lower case, such as `teacher_url`.
    """

    reward_url: str
    hints_url: str
    rewards: RewardClient
    hints: HintClient

    def __init__(self, **variables: object) -> None:
        from hintrl_services.hints.settings import HintSettings

        if unknown := sorted(variables.keys() - HintSettings.model_fields.keys()):
            raise TypeError(
                f"the services have no setting {unknown[0]}; they have {', '.join(HintSettings.model_fields)}"
            )
        self._variables = variables
        self.api_key = str(variables.get("api_key") or os.environ.get("HINTRL_API_KEY") or secrets.token_urlsafe())
        self._stack = ExitStack()

    @property
    def settings(self) -> list[str]:
        """Overrides for `load_config` under which this process's runs use these services."""
        return [f"services.reward_url={self.reward_url}", f"services.hints_url={self.hints_url}"]

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.reward_url, self.hints_url = (
                stack.enter_context(open_service(name, None, self._variables, self.api_key)).url
                for name in ("reward", "hints")
            )
            self.rewards = stack.enter_context(RewardClient(self.reward_url, api_key=self.api_key))
            self.hints = stack.enter_context(HintClient(self.hints_url, api_key=self.api_key))
            for client in (self.rewards, self.hints):
                client.check(_START_SECONDS)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.__exit__)
