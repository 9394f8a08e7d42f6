"""Generators give stock's batches without tf.data, and are called in stock's order."""

import contextlib
import importlib
import itertools
import queue
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

from stepfuse.frontends.data.iterator import DirectIterator

Dataset, Spec = tf.data.Dataset, tf.TensorSpec
X = np.random.default_rng(0).normal(size=(22, 3))
Y = np.arange(22) % 3
PAIR = Spec([3]), Spec([], tf.int32)


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    return importlib.import_module(request.param)


def classifier(keras):
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


def pairs(rows=None):
    return Dataset.from_generator(rows or (lambda: zip(X, Y, strict=True)), output_signature=PAIR)


def of(*rows, spec):
    return Dataset.from_generator(lambda: rows, output_signature=spec)


def scaled(rows, scale, name):
    assert name == b"rows"
    yield from ({"b": (row * scale, True), "a": list(row)} for row in rows)


def failing():
    yield X[0], 1
    raise ValueError("no more")


READ = {
    "rows": pairs,
    "batches": lambda: pairs().batch(4).prefetch(tf.data.AUTOTUNE),
    "epochs of rows": lambda: pairs().repeat(2).batch(4, True).prefetch(0),
    "epochs of batches": lambda: pairs().batch(4).prefetch(3).repeat(),
    "epochs of nothing": lambda: pairs().batch(99, True).repeat(),
    "no epochs": lambda: pairs().repeat(0),
    "tensors": lambda: of((tf.ones([3], tf.float64), tf.constant(2.7)), spec=PAIR),
    "uneven rest": lambda: (
        of([1], [2], [3], [4], [5, 6], spec=Spec([None])).batch(3, True).repeat(2)
    ),
    "arguments": lambda: Dataset.from_generator(
        scaled, {"a": tf.float64, "b": (tf.int8, tf.bool)}, args=(X, 9.0, "rows")
    ).batch(5),
}
LEFT = {
    "map": lambda: pairs().map(lambda x, y: x),
    "shuffle": lambda: pairs().shuffle(5).batch(4),
    "prefetched rows": lambda: pairs().prefetch(2).batch(4),
    "strings": lambda: of("a", spec=Spec([], tf.string)),
    "ragged": lambda: of(
        tf.ragged.constant([[1], []]), spec=tf.RaggedTensorSpec([2, None], tf.int32)
    ),
}
WRONG = {
    "exception": lambda: pairs(failing),
    "exception in a batch": lambda: pairs(failing).batch(2),
    "structure": lambda: of((X[0], 1), (X[0], 1, 1), spec=PAIR),
    "shape": lambda: of((X[0], 1), (X[0, :2], 1), spec=PAIR).batch(9, True),
    "type": lambda: of((X[0], "one"), spec=PAIR),
    "uneven": lambda: of([1], [2], [3], [4, 5], spec=Spec([None])).batch(2),
}


@pytest.fixture
def ours(compiled):
    """Makes a direct iterator, and leaves stepfuse on for the rest of the test."""
    with contextlib.ExitStack() as enabled:

        def iterate(dataset):
            enabled.enter_context(compiled(native=False))
            iterator = iter(dataset)
            assert type(iterator) is DirectIterator
            return iterator

        yield iterate


def assert_same(got, wanted):
    tf.nest.assert_same_structure(got, wanted)
    for one, other in zip(tf.nest.flatten(got), tf.nest.flatten(wanted), strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("kind", READ)
def test_batches_agree(ours, kind):
    assert_same(*([*itertools.islice(iterate(READ[kind]()), 30)] for iterate in (iter, ours)))


@pytest.mark.parametrize("kind", LEFT)
def test_other_pipelines_stay_with_tensorflow(compiled, kind):
    with compiled(native=False):
        assert type(iter(LEFT[kind]())) is not DirectIterator


@pytest.mark.parametrize("kind", WRONG)
def test_errors_are_tensorflows_and_come_at_their_batch(ours, kind):
    def outcome(iterate):
        taken = []
        with pytest.raises(tf.errors.OpError) as error:
            taken.extend(iterate(WRONG[kind]()))
        return len(taken), error.type, "no more" in error.value.message

    assert outcome(iter) == outcome(ours)


@pytest.mark.parametrize("count", [0, 2, 6])
def test_tensorflow_goes_on_from_any_batch(ours, count):
    def script(iterate):
        iterator = iterate(pairs().batch(4))
        first = [*itertools.islice(iterator, count)]
        return first, iterator.get_next_as_optional().has_value(), list(iterator)

    assert_same(script(iter), script(ours))


def test_a_function_that_fetches_runs_whole(compiled):
    step = tf.function(lambda iterator: tf.reduce_sum(next(iterator)[0]))
    with compiled() as seen:
        iterator = iter(pairs())
        sums = [step(iterator) for _ in X]
    np.testing.assert_allclose(sums, X.sum(1), rtol=1e-4)
    assert seen.native_calls == len(X)


def test_an_array_that_is_filled_again_is_copied(ours):
    def refilling():
        row = np.empty(3, "float32")
        for row[:] in X:
            yield row, 0

    np.testing.assert_array_equal([x for x, _ in ours(pairs(refilling))], X.astype("float32"))


@pytest.mark.parametrize(("buffers", "count"), [((), 2), ((0,), 1), ((1, -1), 3), ((4,), 5)])
def test_a_dropped_iterator_has_read_as_far_as_its_buffers_hold(ours, buffers, count):
    numbers = itertools.count()
    dataset = Dataset.from_generator(lambda: numbers, output_signature=Spec([]))
    for size in buffers:
        dataset = dataset.prefetch(size)
    ours(dataset)
    assert next(ours(dataset)) == 0
    assert next(numbers) == count


def test_a_slow_generator_runs_beside_slow_steps_until_its_iterator_is_dropped(ours):
    threads = []

    def slow():
        for number in itertools.count():
            time.sleep(0.002)
            threads.append(threading.current_thread())
            yield number

    iterator = ours(Dataset.from_generator(slow, output_signature=Spec([])))
    for number in range(12):
        assert next(iterator) == number
        time.sleep(0.002)
    del iterator
    assert threading.current_thread() not in threads
    assert len(threads) == 13 and not threads[-1].is_alive()


def test_a_generator_may_wait_for_a_callback(compiled, keras):
    supply = queue.SimpleQueue()

    def refill(*_):
        for _ in range(3):
            supply.put((X, Y))

    batches = (supply.get(timeout=60) for _ in itertools.count())
    refill()
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=refill)]
    with compiled():
        model = classifier(keras)
        model.fit(batches, epochs=3, steps_per_epoch=3, callbacks=callbacks, verbose=0)
    assert int(model.optimizer.iterations) == 9


def test_validation_leaves_a_shared_generator_where_prefetching_would(compiled, keras):
    numbers = itertools.count()
    batches = Dataset.from_generator(
        lambda: ((X[0], number % 3) for number in numbers), output_signature=PAIR
    ).batch(2)
    with compiled():
        classifier(keras).evaluate(batches.prefetch(3), steps=4, verbose=0)
    assert next(numbers) == 2 * (4 + 3)


@pytest.mark.parametrize("source", ["sequence", "dataset"])
def test_keras_trains_on_the_same_draws(compiled, monkeypatch, keras, source):
    class Noisy(keras.utils.Sequence):
        def __len__(self):
            return 6

        def __getitem__(self, at):
            return X[4 * at :][:4] + np.random.normal(size=3), Y[4 * at :][:4]

        def on_epoch_end(self):
            np.random.normal()

    has_ended = threading.Event()

    def noisy_rows():
        has_ended.clear()
        yield from zip(X + np.random.normal(size=3), Y, strict=True)
        np.random.normal()
        has_ended.set()

    def await_end(batch, logs):
        """On a busy machine, stock may drop an iterator before it has read ahead to the end."""
        if source == "dataset" and batch == len(X) // 2 - 1:
            assert has_ended.wait(60)

    def script(callbacks=None):
        keras.utils.set_random_seed(3)
        model = classifier(keras)
        data = Noisy() if source == "sequence" else pairs(noisy_rows).batch(2)
        fit = model.fit(data, epochs=3, validation_data=data, callbacks=callbacks, verbose=0)
        return [*fit.history.values(), model.predict(data, verbose=0), np.random.normal()]

    waiting = keras.callbacks.LambdaCallback(
        on_train_batch_end=await_end, on_test_batch_end=await_end
    )
    expected, taken, take = script([waiting]), [], DirectIterator.take
    monkeypatch.setattr(DirectIterator, "take", lambda self: taken.append(1) or take(self))
    with compiled():
        actual = script()
    tf.random.set_seed(None)
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4)
    assert len(taken) >= 7 * 6
