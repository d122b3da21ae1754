import asyncio

from hintrl.config.settings import RolloutConfig
from hintrl.sampling.queue import SamplerQueue
from hintrl_engine.sampler import SampleRequest


class Held:
    """A sampler that answers when it is told to."""

    def __init__(self):
        self.asked, self.answers = [], asyncio.Semaphore(0)

    async def sample(self, request):
        self.asked.append((request.prompt[0], request.partial))
        await self.answers.acquire()
        return []


def served(staleness, steps, cancelled=()):
    """Returns the step of each request in the order in which the sampler got them, and whether it was partial."""

    async def run():
        queue = SamplerQueue(sampler := Held(), RolloutConfig(prompts=2, staleness=staleness))
        requests = [SampleRequest((step,), (0,), 1.0, 1, frozenset()) for step in steps]
        tasks = [asyncio.create_task(queue.for_step(each.prompt[0]).sample(each)) for each in requests]
        await asyncio.sleep(0)
        for index in cancelled:
            tasks[index].cancel()
        for _ in steps:
            sampler.answers.release()
        await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 30)
        return sampler.asked

    return asyncio.run(run())


def test_an_earlier_steps_retry_overtakes_the_batches_that_are_sampled_ahead():
    assert served(4, [2, 2, 3, 4, 3, 1]) == [(step, True) for step in (2, 2, 1, 3, 3, 4)]


def test_a_cancelled_request_gives_up_its_place():
    assert [step for step, _ in served(4, [1, 2, 3, 4, 5, 6], cancelled=(0, 1, 3))] == [1, 2, 3, 5, 6]


def test_whole_batches_are_not_queued():
    assert served(1, [2, 2, 3, 1]) == [(step, False) for step in (2, 2, 3, 1)]
