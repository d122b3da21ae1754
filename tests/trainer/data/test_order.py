from hintrl.data.order import DataOrder


def order(seed=0, steps=None, epochs=None):
    return DataOrder(list(range(10)), seed=seed, batch_size=4, steps=steps, epochs=epochs)


def stream(made):
    return [problem for step in range(1, made.steps + 1) for problem in made.batch(step)]


def test_each_epoch_has_every_problem_once_in_a_new_order():
    seen = stream(order(epochs=2))
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(10))
    assert seen[:10] != seen[10:]


def test_a_run_is_one_epoch_unless_told_otherwise():
    assert [len(order().batch(step)) for step in range(1, order().steps + 1)] == [4, 4, 2]
    assert len(stream(order(steps=7))) == 28
    assert len(stream(order(epochs=0.5))) == 5


def test_a_batch_depends_only_on_the_seed_and_the_step():
    assert order(steps=9).batch(6) == stream(order(steps=6))[-4:]
    assert stream(order(seed=1)) != stream(order(seed=0))


def test_a_run_that_is_made_longer_again_and_again_skips_no_problem():
    seen, taken, short, before = [], 0, {}, None
    for epochs in (0.5, 0.6, 1, 1, 2.1, 3):
        made = order(epochs=epochs)
        made.extend(short, taken=taken, steps=None, epochs=before)
        seen += [problem for step in range(taken + 1, made.steps + 1) for problem in made.batch(step)]
        assert seen == stream(made) == stream(order(epochs=epochs))
        taken, short, before = made.steps, made.short_batches, epochs
    made = order(steps=taken + 1)
    made.extend(short, taken=taken, steps=None, epochs=before)
    assert stream(made) == stream(order(epochs=3.4))


def test_a_short_batch_that_was_never_reached_is_a_whole_one_in_the_longer_run():
    made = order(epochs=2)
    made.extend({}, taken=2, steps=None, epochs=1)
    assert [len(made.batch(step)) for step in range(1, made.steps + 1)] == [4] * 5
