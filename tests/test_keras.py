"""Keras's training calls give what they give on stock, in Keras 3 and in Keras 2.

Most tests use one tiny model, so that they share compiled programs through the cache.
"""

import gc
import importlib
import pickle
import re
import weakref

import numpy as np
import pytest
import tensorflow as tf

from stepfuse.backend.program import Program
from stepfuse.frontends.data import iterator
from stepfuse.frontends.keras.feeds import DatasetFeed
from stepfuse.frontends.keras.orders import Shuffler
from stepfuse.frontends.keras.slices import array_feed

BATCH = 4
X = np.random.default_rng(0).normal(size=(43, 3))
Y = (X[:, 0] > 0).astype("int32") + (X[:, 1] > 0.5).astype("int32")
WEIGHTS = np.linspace(0.5, 2.0, len(X))
EVEN = X[:40], Y[:40]
QUIET = {"batch_size": BATCH, "verbose": 0}


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    return importlib.import_module(request.param)


@pytest.fixture
def agree(compiled, keras):
    """Run `script` on stock and then compiled, compare what it returns, and count native calls."""

    def check(script, **waivers):
        keras.utils.set_random_seed(3)
        expected = script()
        keras.utils.set_random_seed(3)
        with compiled(**waivers) as seen:
            result = script()
        tf.nest.assert_same_structure(expected, result)
        for wanted, got in zip(tf.nest.flatten(expected), tf.nest.flatten(result), strict=True):
            assert type(got) is type(wanted)
            if np.asarray(wanted).dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=1e-6, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)
        return seen.native_calls

    yield check
    tf.random.set_seed(None)


@pytest.fixture
def datasets_made(monkeypatch):
    made, stock = [], tf.data.Dataset.__init__

    def count(self, *args):
        made.append(type(self))
        stock(self, *args)

    monkeypatch.setattr(tf.data.Dataset, "__init__", count)
    return made


def classifier(keras, *middle, kind=None, **options):
    inputs = hidden = keras.Input((3,))
    for layer in (*middle, keras.layers.Dense(3)):
        hidden = layer(hidden)
    model = (kind or keras.Model)(inputs, hidden)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(**{"optimizer": keras.optimizers.SGD(0.1), "loss": loss} | options)
    return model


def outcome(model, history):
    return history.history, history.params, model.get_weights(), int(model.optimizer.iterations)


def dataset(rows=40):
    return tf.data.Dataset.from_tensor_slices((X[:rows].astype("float32"), Y[:rows])).batch(BATCH)


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "epochs": 3},
        {"shuffle": False, "epochs": 3, "initial_epoch": 1, "validation_split": 0.42},
        {"sample_weight": WEIGHTS, "epochs": 2},
        {"class_weight": {0: 1.0, 1: 0.5, 2: 3.0}},
        {"steps_per_epoch": 7, "epochs": 3},
        {"steps_per_epoch": 30, "epochs": 2},
    ],
    ids=lambda options: "-".join(options),
)
def test_fit_on_arrays(keras, agree, options):
    def script():
        model = classifier(keras)
        return outcome(model, model.fit(X, Y, **QUIET, **options))

    agree(script)


def test_an_epoch_is_a_few_native_calls_and_builds_no_dataset(keras, compiled, datasets_made):
    idle = [keras.callbacks.EarlyStopping("loss", patience=9), keras.callbacks.LambdaCallback()]
    model = classifier(keras)
    with compiled() as seen:
        model.fit(X.repeat(20, 0), Y.repeat(20), batch_size=BATCH, callbacks=idle, verbose=1)
    assert int(model.optimizer.iterations) == 215
    assert seen.native_calls <= 2
    assert not datasets_made


def test_an_epochs_last_step_needs_no_program_of_its_own(keras, compiled, monkeypatch):
    monkeypatch.setattr("stepfuse.jit.policy.MOST_STEPS_PER_CALL", 3)
    model = classifier(keras)
    with compiled():
        model.fit(*EVEN, **QUIET)
        function = model.train_function
    assert int(model.optimizer.iterations) == 10
    (step,) = function._by_trace.values()
    assert not step.direct.native._programs


def test_ctrl_c_arrives_between_bounded_calls(keras, compiled, monkeypatch):
    monkeypatch.setattr("stepfuse.jit.policy.MOST_STEPS_PER_CALL", 3)
    stock = Program.repeat

    def interrupted(*arguments):
        stock(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Program, "repeat", interrupted)
    model = classifier(keras)
    with compiled(), pytest.raises(KeyboardInterrupt):
        model.fit(*EVEN, **QUIET)
    assert int(model.optimizer.iterations) == 3


def test_unseeded_shuffles_differ_and_lose_no_row():
    tf.random.set_seed(None)
    orders = [Shuffler(50).order(0), Shuffler(50).order(0), Shuffler(50).order(1)]
    assert len({tuple(order) for order in orders}) == 3
    assert all(sorted(order) == list(range(50)) for order in orders)


@pytest.mark.parametrize("seed", [0, 2**40 + 1])
def test_seeded_shuffles_follow_a_map_function(seed):
    tf.random.set_seed(seed)
    stock = tf.data.Dataset.range(3).map(lambda _: tf.random.shuffle(tf.range(14)))
    shuffler = Shuffler(14)
    tf.random.set_seed(None)
    np.testing.assert_array_equal([shuffler.order(number) for number in range(3)], list(stock))


@pytest.mark.parametrize("source", ["known", "shuffled", "unknown", "repeated", "generator"])
def test_fit_and_evaluate_on_datasets(keras, agree, source):
    def script():
        model, options = classifier(keras), {"verbose": 0}
        data = {
            "known": dataset(43).take(11),
            "shuffled": dataset(43).shuffle(11),
            "unknown": dataset(43).filter(lambda *_: True),
            "repeated": dataset().repeat(),
            "generator": ((X[i % 9 : i % 9 + BATCH], Y[i % 9 : i % 9 + BATCH]) for i in range(999)),
        }[source]
        steps = 6 if source in ("repeated", "generator") else None
        history = model.fit(data, epochs=2, steps_per_epoch=steps, shuffle=False, **options)
        return outcome(model, history), model.evaluate(dataset(43), **options)

    agree(script)


def rows():
    return tf.data.Dataset.from_tensor_slices((X.astype("float32"), Y))


@pytest.mark.parametrize(
    ("make", "is_read_directly"),
    [
        (lambda: rows().cache().batch(BATCH, drop_remainder=True).prefetch(2), True),
        (lambda: rows().prefetch(1).batch(BATCH).cache(), True),
        (lambda: rows().shuffle(9).batch(BATCH), False),
        (lambda: rows().skip(1).take(33).batch(BATCH), True),
        (lambda: rows().repeat(2).batch(BATCH), False),
    ],
    ids=["cached", "with_remainder", "seeded", "cut", "repeated"],
)
@pytest.mark.parametrize("steps", [None, 4])
def test_batched_slices_are_read_from_their_tensors(
    keras, agree, monkeypatch, make, is_read_directly, steps
):
    fetches, take = [], DatasetFeed.take
    monkeypatch.setattr(DatasetFeed, "take", lambda self: fetches.append(1) or take(self))

    def script():
        model, data = classifier(keras), make()
        history = model.fit(data, epochs=2, steps_per_epoch=steps, shuffle=False, verbose=0)
        return outcome(model, history), model.predict(data, verbose=0), next(iter(data))[1].numpy()

    agree(script)
    assert bool(fetches) != is_read_directly


@pytest.mark.parametrize("as_dataset", [False, True])
def test_a_step_that_writes_to_its_batch_leaves_the_data_alone(keras, agree, as_dataset):
    def double(batch):
        batch *= 2
        return batch

    class Doubling(keras.Model):
        def train_step(self, data):
            return {"total": tf.reduce_sum(tf.numpy_function(double, [data[0]], tf.float32))}

    def script():
        # Each batch begins on a cache line, or TensorFlow would copy it anyway.
        arrays = np.ones((64, 16), "float32"), np.ones(64, "float32")
        data = [tf.data.Dataset.from_tensor_slices(arrays).batch(32)] if as_dataset else arrays
        inputs = keras.Input((16,))
        model = Doubling(inputs, keras.layers.Dense(1)(inputs))
        model.compile(jit_compile=False)
        totals = model.fit(*data, epochs=3, shuffle=False, verbose=0).history["total"]
        assert totals == [1024] * 3
        return totals

    agree(script, native=False, declines=True)


def test_unseeded_shuffles_of_slices_keep_to_their_buffer():
    tf.random.set_seed(None)
    numbers = tf.data.Dataset.from_tensor_slices(np.arange(203))
    data = numbers.shuffle(10).batch(100, drop_remainder=True)
    feeds = [array_feed(data) for _ in range(2)]
    first, second = (np.concatenate([feed.take()[0], feed.take()[0]]) for feed in feeds)
    assert feeds[0].take() is None
    assert len(set(first)) == 200
    assert (first < np.arange(200) + 10).all()
    assert (first != second).any()
    for fixed in (numbers.shuffle(10).cache(), numbers.shuffle(10, reshuffle_each_iteration=False)):
        assert array_feed(fixed.batch(100)) is None
    assert array_feed(numbers.shuffle(10).batch(100).cache()) is None
    tf.random.set_seed(1)
    assert array_feed(data) is None
    tf.random.set_seed(None)


@pytest.mark.parametrize("keras", ["keras"], indirect=True)
def test_an_epoch_makes_one_iterator(keras, compiled, monkeypatch):
    made, stock = [], tf.data.Dataset.__iter__
    monkeypatch.setattr(tf.data.Dataset, "__iter__", lambda self: made.append(1) or stock(self))
    with compiled():
        classifier(keras).fit(dataset().repeat().take(5), epochs=3, verbose=0)
    assert len(made) == 3


def test_an_epochs_iterator_is_freed_by_another_thread(keras, compiled, monkeypatch):
    freed, free_later = [], iterator._free_later
    monkeypatch.setattr(iterator, "_free_later", lambda held: freed.append(free_later(held)))
    with compiled():
        classifier(keras).fit(dataset().repeat().take(5), epochs=3, verbose=0)
    gc.collect()
    assert len(freed) == 3


@pytest.mark.parametrize("keras", ["keras"], indirect=True)
def test_an_epoch_makes_one_feed(keras, compiled, monkeypatch):
    made, name = [], "stepfuse.frontends.keras.slices.array_feed"
    monkeypatch.setattr(name, lambda data: made.append(array_feed(data)) or made[-1])
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(16)
    with compiled():
        classifier(keras).fit(data, epochs=3, verbose=0)
    assert len(made) == 3 and None not in made


def test_steps_per_execution(keras, agree):
    def script():
        ends = []
        watcher = keras.callbacks.LambdaCallback(
            on_batch_end=lambda batch, logs: ends.append(batch)
        )
        model = classifier(keras, steps_per_execution=4)
        history = model.fit(X, Y, epochs=2, callbacks=[watcher], **QUIET)
        return outcome(model, history), ends, model.predict(X, **QUIET)

    agree(script, declines=keras.__name__ == "tf_keras")  # Its predict fetches inside the graph.


def test_batch_callbacks_see_and_change_each_step(keras, agree):
    def script():
        model, seen = classifier(keras), []

        class Meddler(keras.callbacks.Callback):
            def on_train_batch_begin(self, batch, logs=None):
                model.optimizer.learning_rate.assign(0.01 * batch)

            def on_batch_end(self, batch, logs=None):
                seen.append((batch, logs["loss"], model.get_weights()[1]))
                model.stop_training = len(seen) == 13

        return outcome(model, model.fit(*EVEN, epochs=5, callbacks=[Meddler()], **QUIET)), seen

    agree(script)


def test_a_stop_before_the_first_batch_runs_one_step(keras, agree):
    def script():
        model = classifier(keras)
        stop = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, _: setattr(model, "stop_training", epoch == 1)
        )
        return outcome(model, model.fit(*EVEN, epochs=5, callbacks=[stop], **QUIET))

    agree(script)


def test_a_bad_label_raises_at_its_own_step(keras, agree):
    def script():
        model, labels = classifier(keras), EVEN[1].copy()
        labels[6 * BATCH + 1] = 7
        with pytest.raises(tf.errors.InvalidArgumentError, match="label value of 7"):
            model.fit(EVEN[0], labels, shuffle=False, **QUIET)
        return model.get_weights(), model.fit(*EVEN, **QUIET).history

    agree(script)


def test_the_arrays_are_read_when_fit_begins(keras, agree):
    def script():
        model, rows = classifier(keras), EVEN[0].astype("float32")
        spoil = keras.callbacks.LambdaCallback(on_train_begin=lambda _: rows.fill(0))
        return outcome(model, model.fit(rows, EVEN[1], callbacks=[spoil], **QUIET))

    agree(script)


def test_progress_bars_end_on_the_same_lines(keras, agree, capsys):
    def script():
        model = classifier(keras)
        model.fit(X, Y, batch_size=BATCH, epochs=2, validation_data=EVEN)
        model.predict(X, batch_size=BATCH)
        lines = [line.split("\r")[-1] for line in capsys.readouterr().out.split("\n")]
        return [re.sub(r"\d+[mu]?s", "", line).strip() for line in lines]

    agree(script)


def test_a_custom_step_keeps_its_trace_count_and_random_stream(keras, agree):
    def script():
        traces = []

        class Noisy(keras.Model):
            def train_step(self, data):
                traces.append(data[0].shape.as_list())
                logs = super().train_step((data[0], data[1]))
                return {"noise": tf.random.uniform([]), "total": logs["loss"]}

        model = classifier(keras, keras.layers.Dropout(0.3), kind=Noisy)
        watcher = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: None)
        first = model.fit(*EVEN, epochs=2, **QUIET).history
        second = model.fit(*EVEN, callbacks=[watcher], **QUIET).history
        return first, second, model.get_weights(), traces

    agree(script)


def test_dict_inputs_reach_the_model_in_the_same_order(keras, agree):
    class Joiner(keras.Model):
        def call(self, parts):
            joined = tf.concat(list(parts.values()), axis=1)
            return {"second": joined * 2.0, "first": [joined, joined[:, :1]]}

    def script():
        model, parts = Joiner(), {"z": X[:, :1], "a": X[:, 1:]}
        few = {name: part[:BATCH] for name, part in parts.items()}
        results = [model.predict(data, **QUIET) for data in (parts, few, few)]
        return results, [list(result) for result in results]

    agree(script)


def test_calls_on_a_few_rows(keras, agree, datasets_made):
    def script():
        model, results = classifier(keras, metrics=["accuracy"]), []
        for first in range(3):
            del datasets_made[:]
            x, y = X[first : first + BATCH], Y[first : first + BATCH]
            results += [model.train_on_batch(x, y), model.train_on_batch(x, y, return_dict=True)]
            results += [model.test_on_batch(x, y), model.predict_on_batch(tf.constant(x))]
            results += [model.predict(x, verbose=0), model.evaluate(x, y, verbose=0)]
        return results, model.get_weights()

    agree(script)
    assert not datasets_made


def test_fit_again_and_again(keras, agree, monkeypatch):
    monkeypatch.setattr("stepfuse.jit.policy.CALLS_TO_TRACE_METRICS", 2)

    def script():
        model = classifier(keras)
        return [model.fit(X[i : i + BATCH], Y[i : i + BATCH], **QUIET).history for i in range(4)]

    agree(script)


def test_a_metric_with_python_state_is_never_traced_by_us(keras, agree, monkeypatch):
    monkeypatch.setattr("stepfuse.jit.policy.CALLS_TO_TRACE_METRICS", 1)

    class Scaled(keras.metrics.SparseCategoricalCrossentropy):
        scale = 1.0

        def result(self):
            return self.scale * super().result()

    def script():
        metric = Scaled(from_logits=True)
        grow = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, _: setattr(metric, "scale", epoch + 2.0)
        )
        model = classifier(keras, metrics=[metric])
        return model.fit(*EVEN, epochs=3, callbacks=[grow], **QUIET).history

    agree(script)


def test_dispatch_caches_notice_a_new_metric_and_a_new_compile(keras, agree):
    class Counting(keras.metrics.Mean):
        resets = 0

        def reset_state(self):
            self.resets += 1
            super().reset_state()

    def script():
        model, batch = classifier(keras), (X[:BATCH], Y[:BATCH])
        losses = [model.train_on_batch(*batch) for _ in range(3)]
        model.layers[-1]._metrics.append(counting := Counting())
        losses += [model.train_on_batch(*batch) for _ in range(2)]
        model.compile(keras.optimizers.SGD(0.5), model.loss)
        return losses, counting.resets, [model.train_on_batch(*batch) for _ in range(2)]

    agree(script, declines=True)


def test_an_overridden_train_function_gets_a_real_iterator(keras, agree):
    def script():
        calls = []

        class Wrapping(keras.Model):
            def make_train_function(self, force=False):
                super().make_train_function(force=True)
                inner = self.train_function

                def outer(iterator):
                    calls.append(isinstance(iterator, tf.data.Iterator))
                    return inner(iterator)

                self.train_function = outer
                return outer

        model = classifier(keras, kind=Wrapping)
        return outcome(model, model.fit(*EVEN, epochs=2, **QUIET)), calls

    agree(script)


def test_models_pickle_and_are_freed(keras, compiled):
    with compiled():
        model = classifier(keras)
        model.fit(*EVEN, **QUIET)
        pickled, predictions = pickle.dumps(model), model.predict(EVEN[0], **QUIET)
    assert b"stepfuse" not in pickled
    np.testing.assert_allclose(pickle.loads(pickled)(EVEN[0]), predictions, rtol=1e-4, atol=1e-6)
    reference = weakref.ref(model)
    del model
    keras.backend.clear_session()
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("keras", ["tf_keras"], indirect=True)
def test_a_script_of_keras_2s_age(keras, agree):
    class Gain(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.gain = tf.Variable([1.0, 0.5, 2.0])

        def call(self, x):
            return x * self.gain

    def script():
        images = keras.preprocessing.image.ImageDataGenerator(rescale=0.5)
        flow = images.flow(X.reshape(-1, 1, 1, 3), Y, batch_size=BATCH, shuffle=False)
        layers = [keras.Input((1, 1, 3)), keras.layers.Flatten(), Gain(), keras.layers.Softmax()]
        model = keras.Sequential(layers)
        model.compile(keras.optimizers.legacy.Adam(0.01), "sparse_categorical_crossentropy")
        history = model.fit(flow, steps_per_epoch=len(X) / BATCH, epochs=2, verbose=0)
        batch = X[:BATCH].reshape(-1, 1, 1, 3), Y[:BATCH]
        running = [model.train_on_batch(*batch, reset_metrics=False) for _ in range(3)]
        for _ in range(2):
            model.history.history["stale"] = []
            model.predict(batch[0], verbose=0)
        return outcome(model, history), running, model.history.history

    agree(script)
