"""A Keras model that is built again uses the traces of the one before, if nothing differs."""

import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

rng = np.random.default_rng(0)
ROWS, TARGETS = rng.normal(size=(70, 4)).astype("float32"), rng.random((70, 1))


def build(seed, change=lambda model: None, mean=0.0, wiring=0):
    keras.utils.set_random_seed(seed)
    given = keras.Input((4,))
    one = layers.Dense(4, "relu", kernel_regularizer="l2")(
        layers.Normalization(None, mean, 1)(given)
    )
    other = layers.Dropout(0.2)(layers.BatchNormalization()(layers.Dense(4, use_bias=False)(given)))
    difference = one - other if wiring else other - one
    model = keras.Model(given, layers.Dense(1)(difference))
    model.compile(keras.optimizers.AdamW(0.01, weight_decay=0.5), "mse", metrics=["mae"])
    change(model)
    return model


def results(model):
    logs = model.fit(ROWS, TARGETS, 8, 2, 0, validation_split=0.2, shuffle=False).history
    return [*logs.values(), model.predict(ROWS, verbose=0), *model.get_weights()], list(logs)


def assert_same(got, expected):
    assert got[1] == expected[1]
    for one, other in zip(got[0], expected[0], strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4)


def trace_count(model):
    functions = model.train_function, model.test_function, model.predict_function
    return sum(function._one_step.experimental_get_tracing_count() for function in functions)


def of_kind(model, kind):
    return next(layer for layer in model.layers if isinstance(layer, kind))


def test_an_equal_model_is_not_traced_and_trains_its_own_variables(compiled):
    expected = [results(build(seed)) for seed in (1, 2, 3)]
    with compiled():
        first = build(1)
        assert_same(results(first), expected[0])
        weights, alive = first.get_weights(), weakref.ref(first)
        assert_same(results(second := build(2)), expected[1])
        for before, after in zip(weights, first.get_weights(), strict=True):
            np.testing.assert_array_equal(before, after)
        del first
        gc.collect()
        assert alive() is None
        assert_same(results(third := build(3)), expected[2])
    assert trace_count(second) == trace_count(third) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"mean": 2.0},
        {"wiring": 1},
        {"change": lambda model: setattr(of_kind(model, layers.Dropout), "rate", 0.6)},
        {"change": lambda model: setattr(of_kind(model, layers.Dense), "trainable", False)},
        {"change": lambda model: setattr(model.layers[-1], "activation", keras.ops.tanh)},
        {"change": lambda model: setattr(model.layers[-1], "activation", lambda x: x * 2)},
        {"change": lambda model: setattr(model.optimizer, "beta_1", 0.1)},
        {"change": lambda model: model.optimizer.exclude_from_weight_decay(var_names=["kernel"])},
        {"change": lambda model: model.compile("sgd", "mae", metrics=["mse"])},
        {"change": lambda model: model.compile(model.optimizer, "mse", 3.0, metrics=["mae"])},
    ],
)
def test_a_model_that_differs_gets_its_own_trace(compiled, options):
    expected = results(build(2, **options))
    with compiled():
        results(build(1))
        assert_same(results(model := build(2, **options)), expected)
    assert model.train_function._one_step.experimental_get_tracing_count()


def test_an_error_names_the_layers_of_the_model_that_raised_it(compiled):
    def fitted(name, ids):
        model = keras.Sequential(
            [keras.Input((), dtype="int32"), layers.Embedding(4, 1, name=name)]
        )
        model.compile("sgd", "mse")
        model.fit(np.array(ids), np.zeros(len(ids)), 2, verbose=0, shuffle=False)
        return model

    with compiled(native=False):
        fitted("table_71", [0, 1, 2, 3])
        assert not fitted(
            "table_72", [0, 1, 2, 3]
        ).train_function._one_step.experimental_get_tracing_count()
        with pytest.raises(tf.errors.InvalidArgumentError, match="table_73") as raised:
            fitted("table_73", [0, 1, 2, 9])
    assert "table_71" not in str(raised.value)


@pytest.mark.parametrize("patched", [(False, True), (True, False), (True, True)])
def test_a_replaced_library_function_is_called_for_each_model(compiled, monkeypatch, patched):
    calls, stock = [], keras.src.ops.matmul

    def doubled(*operands):
        calls.append(0)
        return 2 * stock(*operands)

    def predictions():
        for is_patched in patched:
            model, count = build(1), len(calls)
            monkeypatch.setattr(keras.src.ops, "matmul", doubled if is_patched else stock)
            yield model.predict(ROWS[:8], verbose=0)
            assert (len(calls) > count) == is_patched

    expected = [*predictions()]
    with compiled():
        np.testing.assert_allclose([*predictions()], expected, rtol=1e-3, atol=1e-4)


def test_a_short_last_batch_is_not_traced_again(compiled):
    expected = results(build(4, mean=0.25))
    with compiled():
        assert_same(results(model := build(4, mean=0.25)), expected)
    assert trace_count(model) == 3


OPTIMIZERS = {
    "Adam": {"amsgrad": True, "learning_rate": keras.optimizers.schedules.CosineDecay(0.01, 20)},
    "Adafactor": {"learning_rate": 0.01},
    "Nadam": {"use_ema": True},
    "SGD": {"momentum": 0.5},
    "Muon": {"exclude_layers": ["second"]},
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_update_is_traced_once_for_variables_of_one_shape(compiled, name):
    def fitted():
        keras.utils.set_random_seed(0)
        dense = [layers.Dense(4, "tanh", name=it) for it in ("first", "second", "third")]
        model = keras.Sequential([keras.Input((4,)), *dense])
        model.compile(getattr(keras.optimizers, name)(**OPTIMIZERS[name]), "mse")
        return model, [model.fit(ROWS[:64], ROWS[:64], 8, 2, 0).history["loss"], *model.weights]

    if not hasattr(keras.optimizers, name):
        pytest.skip("this Keras is older")
    expected = fitted()[1]
    with compiled():
        model, got = fitted()
    assert_same((got, ()), (expected, ()))
    [step] = model.train_function._by_trace.values()
    calls = [op for op in step.direct.concrete.graph.get_operations() if op.type.endswith("Call")]
    counts = len(calls), len({op.get_attr("f").name for op in calls})
    assert counts in ([(0, 0), (6, 3)] if name == "Muon" else [(6, 2)])  # Some go by its name.
