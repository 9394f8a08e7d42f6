"""One trace serves a step whose inputs keep changing shape."""

import pytest

from stepfuse.diagnostics import explain
from stepfuse.settings import settings

# Far more lengths than a place has traces. Rows of one or none need traces of their own.
LOOP = """
{setup}
for i, n in enumerate([*range(2, 36), 1, 1, 2, 0, 3]):
    array = np.sin(np.arange(n * 3, dtype="float32").reshape(n, 3) + i)
    rows, items = tf.constant(array), array.tolist()
    seen.append(None)
    {statement}
    seen.append(y)
"""
OPEN = {
    "tensor": "y = tf.reduce_sum(tf.tanh(rows * w), 0)",
    "array": "y = tf.tanh(w * array) + 1",
    "list of numbers": "y = tf.tanh(tf.constant(items)) * 2 + 1",
    "list through NumPy": "y = tf.tanh(tf.cast(np.array(items), tf.float32)) * 2",
    "size as a divisor": "y = tf.reduce_sum(rows * w) / (rows.shape[0] + 1) / float(len(rows) + 2)",
    "size of an array": "y = tf.reduce_sum(w * array) * (array.shape[0] - array.size / 2)",
    "size in a shape": "y = tf.reshape(rows * w, (rows.shape[0] * 3, 1)) + 1",
    "size in a slice": "y = (rows * w)[: len(rows) // 2] + 1",
    "whole shape": "y = tf.ones(rows.shape[:1] + (2,)) * tf.reduce_sum(tf.zeros(rows.shape) + w)",
    "Keras's shape": "y = tf.range(keras.ops.shape(rows * w)[0]) + tf.shape(rows)[0]",
    "sizes that outlive the run": "a = rows * w + 1; y = [a.shape.as_list(), len(a) / 2, -a]",
    "squeeze": "y = tf.squeeze(tf.reduce_sum(rows * w, 1, keepdims=True)[1:]) + 1",
    "identity matrix": "y = tf.eye(len(rows)) @ (rows * w)",
    "computed size": "a = tf.boolean_mask(rows, rows > 0); y = tf.reduce_sum(a) * a.shape[0]",
    "draw of a changing shape": "y = rows * w + tf.random.normal(rows.shape)",
}
EXACT = {
    "size compared": "y = tf.tanh(rows * w) * (2 if rows.shape[0] > 20 else 3)",
    "shapes compared": "y = tf.tanh(rows * w) * (2 if rows.shape == [20, 3] else 3)",
    "type of a size": "y = tf.tanh(rows * w) * (2 if isinstance(len(rows), int) else 3)",
    "rows walked": "y = sum([tf.tanh(row * w) for row in rows[:25]])",
}


@pytest.mark.parametrize("kind", OPEN)
def test_one_trace_serves_every_length(agree, kind):
    agree(LOOP.format(setup="", statement=OPEN[kind]), least=26)


@pytest.mark.parametrize("kind", EXACT)
def test_python_that_needs_a_size_gets_the_true_one(agree, kind):
    agree(LOOP.format(setup="", statement=EXACT[kind]), least=0)


def test_shape_that_outlives_the_trace_is_a_tensor_shape(agree):
    statement = "shape = tf.tanh(rows * w + 1).shape; z = rows + 1; y = repr(shape)"
    agree(LOOP.format(setup="", statement=statement), least=26)


def test_list_whose_numbers_change_type(agree):
    script = """
    for n in range(2, 30):
        items = [*range(n), 0.5 if n == 25 else 2**40 if n == 27 else 1]
        y = tf.square(tf.cast(tf.constant(items), tf.float64) + 1)
        seen.append(y)
    """
    agree(script, least=18)


def test_mismatched_lengths_and_zero_divisors_raise(agree):
    script = """
    for n in range(3, 30):
        a, b = tf.ones(n), tf.ones(n - (n == 20))
        seen.append(n)
        try:
            y = tf.reduce_sum(a * b + 1) * (1 / (len(a) - 25))
        except (tf.errors.InvalidArgumentError, ZeroDivisionError) as error:
            seen.append(str(error))
        seen.append(y)
    """
    assert len(agree(script, least=18).seen) == 56


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        "Conv1D(4, 2, padding='causal')",
        "GRU(4, return_sequences=True)",
        "BatchNormalization()",
        "Dropout(0.3)",
        "AveragePooling1D(2)",
    ],
)
def test_training_on_sequences_of_any_length(agree, layer, is_split):
    script = f"""
    layers = keras.layers
    model = keras.Sequential(
        [layers.Embedding(9, 4), layers.{layer}, layers.GlobalAveragePooling1D(), layers.Dense(1)]
    )
    optimizer = keras.optimizers.SGD(0.1)
    for i in range(26):
        words = np.arange((2 + i % 3) * (2 + i)).reshape(2 + i % 3, -1) % 9
        with tf.GradientTape() as tape:
            guess = model(words, training=True)
            {"seen.extend([guess])" if is_split else "pass"}
            loss = tf.reduce_sum((guess - 1) ** 2) / len(words)
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights),
                                      model.trainable_weights))
        seen.append(loss)
    seen += model.weights
    """
    agree(script, least=18, declines=is_split and "GRU" in layer)


@pytest.mark.parametrize("third", [(5, 4), (4, 4)])
def test_library_branch_for_unknown_sizes_is_checked(agree, third):
    script = f"""
    layer = keras.layers.TimeDistributed(keras.layers.Dense(2))
    for shape in [(3, 5), (3, 5), (3, 5), (3, 5), (4, 6), {third}, (6, 7), (7, 3), (2, 8), (6, 7)]:
        steps = tf.reshape(tf.range(shape[0] * shape[1] * 3.0), [*shape, 3]) / 50
        seen.append(None)
        y = tf.reduce_sum(tf.sin(layer(steps * w)))
        seen.append(y)
    """
    agree(script)


def test_verify_checks_the_calls_of_a_validation_run(agree, monkeypatch):
    monkeypatch.setattr(settings, "verify", True)
    monkeypatch.setattr(explain, "verdicts", [])
    agree(LOOP.format(setup="", statement=OPEN["tensor"]), least=26)
    assert explain.verdicts
    assert all(verdict.checks and not verdict.mismatch for verdict in explain.verdicts)
