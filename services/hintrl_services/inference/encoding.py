"""Converts samples to and from the two forms of a reply of /v1/generate: JSON lists, and compact arrays."""

from collections.abc import Sequence

import numpy as np

from hintrl_client.inference_wire import CompactGeneration, CompactSample, GeneratedSample, Generation
from hintrl_engine.sampler import Sample


def to_lists(samples: Sequence[Sample]) -> Generation:
    return Generation(
        samples=[
            GeneratedSample(
                token_ids=sample.tokens.tolist(),
                logprobs=sample.logprobs.tolist(),
                finish_reason=sample.finish_reason,
                weight_version=sample.weight_version,
                later_versions=sample.later_versions,
            )
            for sample in samples
        ]
    )


def to_compact(samples: Sequence[Sample]) -> CompactGeneration:
    return CompactGeneration(
        samples=[
            CompactSample(
                token_ids=sample.tokens.astype("<i4").tobytes(),
                logprobs=sample.logprobs.astype("<f4").tobytes(),
                finish_reason=sample.finish_reason,
                weight_version=sample.weight_version,
                later_versions=sample.later_versions,
            )
            for sample in samples
        ]
    )


def to_samples(generation: CompactGeneration | Generation) -> list[Sample]:
    return [
        Sample(
            np.frombuffer(sample.token_ids, "<i4") if isinstance(sample, CompactSample) else sample.token_ids,
            np.frombuffer(sample.logprobs, "<f4") if isinstance(sample, CompactSample) else sample.logprobs,
            sample.finish_reason,
            sample.weight_version,
            sample.later_versions,
        )
        for sample in generation.samples
    ]
