"""`adapt` gives what it gives on stock, from far fewer ops."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from stepfuse.frontends.eager.instrument import census

rng = np.random.default_rng(0)
NUMBERS = rng.zipf(1.5, (640, 2)) % 50
WORDS = np.char.add("é", NUMBERS.astype(str))
TEXTS = np.array([f"The {one}, and {other} {one}!" for one, other in WORDS])


def batches(rows, size=8):
    dataset = tf.data.Dataset.from_tensor_slices(rows)
    return dataset.batch(size) if size else dataset


def counting_ops(function):
    before = census.op_count()
    return function(), census.op_count() - before


@pytest.mark.parametrize(
    ("kind", "options", "rows", "size", "is_merged"),
    [
        ("StringLookup", {"max_tokens": 20}, WORDS, 8, True),
        ("StringLookup", {}, WORDS[:, 0], None, True),
        ("IntegerLookup", {"output_mode": "tf_idf"}, np.add(NUMBERS, [0, 50]), 8, False),
        ("IntegerLookup", {"output_mode": "tf_idf"}, NUMBERS[:, 0], 8, False),
        ("TextVectorization", {"ngrams": 2}, TEXTS, 8, True),
        ("TextVectorization", {"output_mode": "tf_idf"}, TEXTS, 7, True),
        ("TextVectorization", {"ngrams": 2, "split": None}, TEXTS, 8, False),
        ("TextVectorization", {"standardize": lambda texts: texts[:1]}, TEXTS, 8, False),
    ],
)
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras 3", "keras 2"])
def test_a_lookup_counts_many_batches_at_once(
    compiled, library, kind, options, rows, size, is_merged
):
    def adapted():
        layer = getattr(library.layers, kind)(**options)
        layer.adapt(batches(rows, size))
        idf = getattr(getattr(layer, "_lookup_layer", layer), "idf_weights", tf.zeros(0))
        return layer.get_vocabulary(), idf.numpy().tolist()

    expected, stock_ops = counting_ops(adapted)
    with compiled(native=False, always=False, declines=True):
        got, ops = counting_ops(adapted)
    assert got == expected
    # With tf-idf, Keras runs ops for each document.
    if is_merged and library is keras and "output_mode" not in options:
        assert ops < stock_ops / 4


def test_keras_2_reads_few_batches(compiled, monkeypatch):
    layer, calls = tf_keras.layers.StringLookup(), []
    layer.compile()
    step = layer.make_adapt_function()
    monkeypatch.setattr(layer, "make_adapt_function", lambda: lambda it: calls.append(step(it)))
    with compiled(native=False, always=False, declines=True):
        layer.adapt(batches(WORDS))
    assert len(calls) == 1


def test_what_came_before_an_error_has_been_counted(compiled):
    def counts():
        layer = keras.layers.IntegerLookup()
        failing = batches(np.arange(100) // 3).map(lambda rows: rows + 0 * (1 // (rows[0] - 16)))
        with pytest.raises(tf.errors.InvalidArgumentError):
            layer.adapt(failing)
        return sorted(zip(*(it.numpy() for it in layer.token_counts.export()), strict=True))

    expected = counts()
    with compiled(native=False, always=False, declines=True):
        assert counts() == expected != []


def test_normalization_keeps_its_rounding(compiled):
    """A constant column is divided by next to nothing, which magnifies any error of its mean."""
    rows = np.stack([np.full(1000, 0.1), rng.normal(1e6, 2, 1000), rng.random(1000)], 1)

    def adapted():
        layer = keras.layers.Normalization()
        layer.adapt(batches(rows.astype("float32"), 24))
        return layer.get_weights()

    (mean, variance, _), stock_ops = counting_ops(adapted)
    with compiled(native=False, always=False, declines=True):
        weights, ops = counting_ops(adapted)
    np.testing.assert_array_equal(weights[0], mean)
    np.testing.assert_allclose(weights[1], variance, rtol=1e-6)
    assert ops < stock_ops / 4


def test_a_feature_space(compiled):
    def encoded():
        features = {"word": "string_categorical", "size": "float_discretized"}
        space = keras.utils.FeatureSpace(features | {"number": "float_normalized"})
        columns = {"word": WORDS[:, 0], "size": NUMBERS[:, 0] / 3, "number": NUMBERS[:, 1] / 7}
        space.adapt(batches(columns))
        return space({name: tf.constant(column[:9]) for name, column in columns.items()})

    expected = encoded()
    with compiled(native=False, always=False, declines=True):
        np.testing.assert_allclose(encoded(), expected, rtol=1e-6)
