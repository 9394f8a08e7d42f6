"""Keras models on strings, lookup tables, and ragged and sparse tensors."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from differential import random

BOTH = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras 3", "keras 2"])
KINDS = np.array(["van", "bike", "é", "lorry", "unheard of"])[random(96, 1, dtype="uint8") % 5]
SIZES = random(96, 1, dtype="int64")
TEXTS = np.array([f"The {kind}, size {size}!" for [kind], [size] in zip(KINDS, SIZES, strict=True)])
COLUMNS = {
    "kind": tf.constant(KINDS),
    "size": tf.constant(SIZES),
    "text": tf.constant(TEXTS[:, None]),
}
LABELS = random(96, 1, seed=2)


def encoders(library, oov=1):
    layers, manner = library.layers, {"output_mode": "one_hot"}
    kinds = layers.StringLookup(
        vocabulary=["van", "bike", "é", "lorry"], num_oov_indices=oov, **manner
    )
    sizes, words = layers.IntegerLookup(**manner), layers.TextVectorization(output_mode="count")
    sizes.adapt(SIZES)
    words.adapt(TEXTS)
    hashed, crossed = layers.Hashing(4, **manner), layers.HashedCrossing(5, **manner)

    flat = layers.Flatten()

    def encode(row):
        parts = [
            kinds(row["kind"]),
            sizes(row["size"]),
            flat(words(row["text"])),
            hashed(row["kind"]),
        ]
        return [*parts, crossed((row["kind"], row["size"]))]

    return encode


def model_of(library, oov=1, **manner):
    library.utils.set_random_seed(0)
    inputs = {
        name: library.Input([1], dtype=it.dtype.name, name=name) for name, it in COLUMNS.items()
    }
    cast = keras.ops.cast if library is keras else tf.cast
    parts = [cast(part, "float32") for part in encoders(library, oov)(inputs)]
    model = library.Model(inputs, library.layers.Dense(1)(library.layers.concatenate(parts)))
    model.compile("sgd", "mse", **manner)
    return model


def assert_close(found, expected):
    for pair in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(*pair, 1e-4, 1e-5)


@BOTH
def test_lookups_in_a_model_leave_an_epoch_one_call(library, compiled):
    def run():
        model = model_of(library)
        losses = model.fit(COLUMNS, LABELS, 16, epochs=2, verbose=0, shuffle=False).history["loss"]
        return losses, model.predict(COLUMNS, 96, verbose=0)

    expected = run()
    with compiled(declines=True) as seen:
        assert_close(run(), expected)
    assert not [each for each in seen.declined if "Insert" not in str(each.op)]
    assert seen.native_calls < 12 + 6


@BOTH
def test_an_unknown_token_raises_at_its_batch(library, compiled):
    kinds = np.where(np.arange(96)[:, None] == 70, "unheard of", "van")

    def run():
        model, columns = model_of(library, oov=0), COLUMNS | {"kind": tf.constant(kinds)}
        model.fit(columns | {"kind": tf.fill([96, 1], "van")}, LABELS, 16, verbose=0, shuffle=False)
        with pytest.raises(tf.errors.InvalidArgumentError, match="unheard of"):
            model.fit(columns, LABELS, 16, verbose=0, shuffle=False)
        return model.get_weights()[-2:]

    expected = run()
    with compiled(declines=True):
        assert_close(run(), expected)


@BOTH
def test_lookups_in_eager_code(library, compiled):
    encode = encoders(library)

    def run():
        found = []
        for at in range(0, 96, 16):
            row = {name: column[at : at + 16] for name, column in COLUMNS.items()}
            found.append(encode(row))
        return found

    expected = run()
    with compiled():
        assert_close(run(), expected)


def test_a_feature_space_in_a_pipeline(compiled):
    def run():
        kinds = {"kind": "string_categorical", "size": "integer_hashed"}
        space = keras.utils.FeatureSpace(kinds, crosses=[("kind", "size")])
        columns = {name: tf.tile(COLUMNS[name], [3, 1]) for name in kinds}
        batches = tf.data.Dataset.from_tensor_slices(columns).batch(96)
        space.adapt(batches)
        return list(batches.map(space))

    expected = run()
    with compiled():
        assert_close(run(), expected)


def test_keras_2_predicts_on_a_list_of_strings(compiled):
    words = tf_keras.layers.TextVectorization(vocabulary=["to", "é"])
    model = tf_keras.Sequential([words, tf_keras.layers.Embedding(4, 2)])
    texts = [["To be é"], ["to", "not to"], ["é to to to"]]
    expected = [model.predict(each, verbose=0) for each in texts]
    model.predict_function = None
    with compiled():
        assert_close([model.predict(each, verbose=0) for each in texts], expected)


BAGS = [list(range(at % 7, at % 7 + 1 + at * at % 5)) for at in range(96)]


@BOTH
@pytest.mark.parametrize("kind", ["ragged", "sparse"])
def test_fit_on_ragged_and_sparse_batches(library, kind, compiled):
    class Pooled(library.Model):
        def __init__(self):
            super().__init__()
            self.table = self.add_weight(shape=(12, 1), initializer="ones", name="table")

        def call(self, ids):
            table = tf.convert_to_tensor(self.table)
            if kind == "ragged":
                return tf.reduce_mean(tf.gather(table, ids), 1)
            return tf.nn.embedding_lookup_sparse(table, ids, None)

    def run():
        ids = tf.ragged.constant(BAGS)
        rows = tf.data.Dataset.from_tensor_slices(
            (ids if kind == "ragged" else ids.to_sparse(), LABELS)
        )
        (model := Pooled()).compile("adam", "mse")
        return model.fit(rows.batch(32), epochs=2, verbose=0, shuffle=False).history["loss"]

    expected = run()
    with compiled() as seen:
        assert_close(run(), expected)
    assert seen.native_calls >= 6


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2], [], [3]],
        ([1.5], (2,)),
        [["é"], [b"x", ""]],
        [[True]],
        [[], []],
        [[[1]], [[2], []]],
        [[1 << 40]],
    ],
)
def test_ragged_constants(rows, compiled):
    expected = tf.ragged.constant(rows)
    with compiled(native=False):
        found = tf.ragged.constant(rows)
    assert tf.type_spec_from_value(found) == tf.type_spec_from_value(expected)
    assert found.to_list() == expected.to_list()
