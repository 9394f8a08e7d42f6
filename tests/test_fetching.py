"""A tf.function that calls `next` on an iterator runs whole, with stock's results."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import stepfuse

Dataset = tf.data.Dataset
X = np.random.default_rng(0).normal(size=(650, 3)).astype("float32")
DATA = {
    "slices": lambda: Dataset.from_tensor_slices({"x": X, "y": X[:, 0]}).shuffle(99, 1).batch(32),
    "other": lambda: DATA["slices"]().unbatch().batch(32),
}
BATCHES = 21


class Model:
    def __init__(self):
        self.weight, self.steps = tf.Variable(0.5), tf.Variable(0)

    def step(self, iterator, rate=0.1):
        batch = next(iterator)
        self.steps.assign_add(1)
        error = tf.reduce_mean(batch["x"][:, 1] * self.weight - batch["y"])
        return self.weight.assign_sub(rate * error) + 0, batch["y"][0]

    def drawing(self, iterator):
        return self.step(iterator, tf.random.uniform([], seed=3))

    def twice(self, iterator):
        return self.step(iterator), self.step(iterator)

    def with_python(self, iterator):
        return self.step(iterator, tf.numpy_function(lambda: np.float32(0.2), [], tf.float32))


def agree(compiled, script, **options):
    expected = script()
    with compiled(**options) as seen:
        got = script()
    for one, other in zip(tf.nest.flatten(got), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-6)
    return seen


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("name", ["step", "drawing"])
def test_epochs_of_new_iterators(compiled, kind, name):
    def script():
        data, step, results = DATA[kind](), tf.function(getattr(Model(), name)), []
        for _ in range(3):
            iterator = iter(data)
            results += [next(iterator), *(step(iterator) for _ in range(BATCHES - 2))]
            results.append(list(iterator))
        return results

    assert agree(compiled, script).native_calls == 3 * (BATCHES - 2)


def test_an_iterator_of_slices_is_never_handed_over(compiled):
    with compiled():
        iterator, step = iter(DATA["slices"]()), tf.function(Model().step)
        for _ in range(BATCHES):
            step(iterator)
        with pytest.raises(tf.errors.OutOfRangeError):
            step(iterator)
    assert "_iterator_resource" not in vars(iterator)


def test_a_fetch_beside_an_unsupported_op_is_still_made_from_python(compiled):
    def script():
        iterator, step = iter(DATA["slices"]()), tf.function(Model().with_python)
        return iterator, [step(iterator) for _ in range(BATCHES)]

    _, expected = script()
    with compiled(declines=True) as seen:
        iterator, found = script()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    assert "_iterator_resource" not in vars(iterator)
    assert [each.op for each in seen.declined] == ["PyFunc"]
    # A region after Python is replayed once for each new shape: the first and the last batch's.
    assert seen.native_calls == BATCHES - 2


def test_a_fetch_and_a_loop_over_a_dataset_in_one_function(compiled):
    def total(iterator, rows):
        value = tf.reduce_sum(next(iterator)["y"])
        for batch in rows:
            value = value / 2 + tf.reduce_sum(batch["x"])
        return value + 1

    def script():
        iterator, rows, step = iter(DATA["slices"]()), DATA["slices"](), tf.function(total)
        return [step(iterator, rows) for _ in range(3)]

    assert agree(compiled, script, declines=True).native_calls >= 3 * BATCHES


@pytest.mark.parametrize("kind", DATA)
def test_a_captured_iterator_and_its_end(compiled, kind):
    def script():
        model, iterator = Model(), iter(DATA[kind]())
        step = tf.function(lambda: model.step(iterator))
        results = [step() for _ in range(BATCHES)]
        with pytest.raises(tf.errors.OutOfRangeError):
            step()
        return results, model.weight

    assert agree(compiled, script).native_calls == BATCHES


@pytest.mark.parametrize("name", ["twice", "with_python"])
def test_other_functions_get_the_real_iterator(compiled, name):
    def script():
        model = Model()
        step = tf.function(getattr(model, name))
        iterators = [iter(DATA[kind]().repeat(2)) for kind in ("other", "slices", "slices")]
        return [step(iterator) for iterator in iterators for _ in range(15)]

    agree(compiled, script, native=False, declines=True)


def test_tapes_and_disabling_go_on_from_the_same_batch(compiled):
    def script():
        model, iterator = Model(), iter(DATA["slices"]())
        step = tf.function(model.step)
        results = [step(iterator) for _ in range(13)]
        with stepfuse.disabled():
            results.append(step(iterator))
        with tf.GradientTape(watch_accessed_variables=False):
            results.append(step(iterator))
        return results, step(iterator), next(iterator)

    assert agree(compiled, script).native_calls == 15


def test_an_error_after_the_fetch_is_tensorflows(compiled):
    @tf.function
    def step(iterator):
        return tf.gather(tf.zeros([3]), next(iterator))

    with compiled():
        iterator = iter(Dataset.range(5))
        for _ in range(3):
            step(iterator)
        with pytest.raises(tf.errors.InvalidArgumentError, match="test_fetching"):
            step(iterator)
        assert int(next(iterator)) == 4


def test_a_dropped_function_frees_its_variables_and_iterator(compiled):
    with compiled():
        model, iterator = Model(), iter(DATA["slices"]())
        step = tf.function(model.step)
        for _ in range(BATCHES):
            step(iterator)
    references = weakref.ref(model.weight), weakref.ref(iterator)
    del model, iterator, step
    gc.collect()
    assert [reference() for reference in references] == [None, None]
