"""Clients of hintrl's services. Importing them needs only httpx, pydantic and tenacity."""

from hintrl_client.errors import HintrlError, InputError, ServiceError
from hintrl_client.hints import AsyncHintClient, HintClient
from hintrl_client.inference import AsyncInferenceClient
from hintrl_client.inference_wire import GenerateRequest, WeightUpdate
from hintrl_client.reward import AsyncRewardClient, RewardClient
from hintrl_client.text import problem_id
from hintrl_client.wire import HintItem, HintQuery, HintResult, RewardItem, StoredHint, Verdict

__all__ = [
    "AsyncHintClient",
    "AsyncInferenceClient",
    "AsyncRewardClient",
    "GenerateRequest",
    "HintClient",
    "HintItem",
    "HintQuery",
    "HintResult",
    "HintrlError",
    "InputError",
    "RewardClient",
    "RewardItem",
    "ServiceError",
    "StoredHint",
    "Verdict",
    "WeightUpdate",
    "problem_id",
]
