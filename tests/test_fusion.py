"""What fusion and memory planning promise, read from the generated C and held against stock."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from differential import check, random

OPTIMIZERS = {
    "momentum": lambda: keras.optimizers.SGD(0.01, momentum=0.9),
    "adam": lambda: keras.optimizers.Adam(epsilon=0.01),
    "adamw": lambda: keras.optimizers.AdamW(weight_decay=0.1, epsilon=0.01),
    "rmsprop": lambda: keras.optimizers.RMSprop(momentum=0.5, epsilon=0.01),
    "clipvalue": lambda: keras.optimizers.SGD(0.01, clipvalue=0.05),
    "clipnorm": lambda: keras.optimizers.Adam(clipnorm=0.1, epsilon=0.01),
    "global_clipnorm": lambda: keras.optimizers.SGD(0.01, global_clipnorm=0.1),
}
PENALTIES = {
    "l1": keras.regularizers.L1(0.01),
    "l2": keras.regularizers.L2(0.01),
    "l1l2": keras.regularizers.L1L2(0.01, 0.02),
    "own": lambda w: 0.01 * tf.reduce_sum(tf.math.log1p(tf.square(w)) + tf.nn.relu(w)),
}


def weight_passes(optimizer, penalty):
    """How many routines and kernels of one training step touch the second convolution's kernel."""
    keras.utils.set_random_seed(0)
    watched = keras.layers.Conv2D(24, 3, padding="same", kernel_regularizer=penalty)
    layers = [keras.layers.Conv2D(8, 1), watched, keras.layers.BatchNormalization()]
    model = keras.Sequential([keras.Input((5, 5, 3)), *layers])
    model.compile(optimizer, "mse")
    optimizer.build(model.trainable_variables)
    inputs = [random(4, 5, 5, 3), random(4, 5, 5, 24)]
    compiled = check(lambda x, y: model.train_step((x, y)), *inputs, tolerance=1e-4)
    places = [
        place
        for place, operand in enumerate(compiled.operands(inputs))
        if operand is watched.kernel.value.handle
    ]
    number = compiled.program(inputs)._passed.index(places[0])
    return sum(f"@input{number} " in f"{step} " for step in compiled.plan(inputs).splitlines())


@pytest.mark.parametrize(
    ("optimizer", "penalty"),
    [
        ("momentum", "l2"),
        ("adam", "l1"),
        ("adamw", "l1l2"),
        ("rmsprop", "own"),
        ("clipvalue", "l2"),
        ("clipnorm", "l2"),
        ("global_clipnorm", "l1l2"),
    ],
)
def test_penalty_shares_the_update_pass(optimizer, penalty):
    # Forward, backward and the update. A norm needs the whole gradient, penalty included, first.
    expected = 3 + optimizer.endswith("clipnorm")
    assert weight_passes(OPTIMIZERS[optimizer](), PENALTIES[penalty]) == expected


def scratch_bytes(compiled, inputs):
    return compiled.figure(inputs, "scratch_bytes")


def test_scatter_in_a_loop_copies_nothing():
    table = tf.Variable(random(5000, 8))

    def stamp(rows):
        for i in tf.range(40):
            table.scatter_nd_add([[i * 7 % 5000]], [table[i] + rows[i]])

    def stamp_value(rows):
        value = tf.zeros((5000, 8))
        for i in tf.range(40):
            value = tf.tensor_scatter_nd_update(value, [[i + 1]], [value[i] + rows[i]])
        return value

    inputs = [random(40, 8)]
    assert scratch_bytes(check(stamp_value, *inputs), inputs) < 1000
    # A loop that can fail works on one copy of the variable, made before it starts.
    assert scratch_bytes(check(stamp, *inputs), inputs) < 1.1 * 5000 * 8 * 4


def test_gather_of_a_range_needs_no_temporary():
    def window(x, first, last):
        return tf.reduce_mean(tf.gather(x, tf.range(first, last)), 0)

    inputs = [random(900, 4), np.int32(5), np.int32(800)]
    assert check(window, *inputs).figure(inputs, "buffers") == 0


def test_invariant_is_hoisted_and_not_stacked():
    kernel = tf.Variable(random(64, 64) / 8)

    def slope(x):
        with tf.GradientTape() as tape:
            h = x
            for _ in tf.range(100):
                h = tf.tanh(h @ tf.sin(kernel))
            loss = tf.reduce_sum(h)
        return tape.gradient(loss, kernel)

    inputs = [random(2, 64)]
    compiled = check(slope, *inputs, tolerance=1e-3)
    assert scratch_bytes(compiled, inputs) < 20 * 64 * 64 * 4
    assert compiled.figure(inputs, "buffers") == 0


def test_an_invariant_is_transposed_once():
    kernel = tf.Variable(random(40, 24))

    def run(x, iterations):
        for _ in tf.range(iterations):
            x = tf.tanh(tf.matmul(x, kernel, transpose_b=True))[:, 8:32]
        return x

    for iterations in (0, 3):
        inputs = [random(16, 24), tf.constant(iterations)]
        plan = check(run, *inputs, tolerance=1e-4).plan(inputs)
        assert re.search(r"call matmul_f32\(.*, 1\]\)", plan)  # The stride of b's columns.


def test_samples_of_a_map_share_the_cores():
    inputs = [random(64, 300, 7)]
    compiled = check(lambda x: tf.map_fn(lambda s: tf.nn.softmax(tf.sin(s), 0), x), *inputs)
    assert (" parallel " in compiled.plan(inputs)) == (compiled.figure(inputs, "threads") > 1)


@pytest.mark.parametrize("shape", [(1 << 20,), (3, 70001), (70001, 3), (33, 129, 65)])
def test_long_sums_are_accurate_on_every_axis(shape):
    x = np.full(shape, 0.1, "float32")
    axes = [None, *range(len(shape))]
    compiled = check(lambda x: [tf.reduce_sum(x, axis) for axis in axes], x, tolerance=1e-2)
    for axis, total in zip(axes, compiled.native([x]), strict=True):
        np.testing.assert_allclose(total, x.astype("float64").sum(axis), rtol=1e-6)


def adds_in_its_tiles(compiled, inputs):
    steps = compiled.plan(inputs).splitlines()
    return [" accumulates " in step for step in steps if " epilogue " in step]


@pytest.mark.parametrize(("rows", "depth", "columns"), [(7, 5, 3), (70, 40, 100), (40, 5000, 50)])
@pytest.mark.parametrize(
    ("update", "is_direct"),
    [
        (lambda total, product: total + product, True),
        (lambda total, product: product + total, True),
        (lambda total, product: total - product, False),
        (lambda total, product: total[::-1] + product, False),
        (lambda total, product: product + product, False),
    ],
)
def test_product_added_to_a_total(update, is_direct, rows, depth, columns):
    total = tf.Variable(random(rows, columns, dtype="float64"))
    inputs = [random(rows, depth, dtype="float64"), random(depth, columns, dtype="float64")]
    compiled = check(lambda a, b: total.assign(update(total, a @ b))[0, 0], *inputs)
    assert adds_in_its_tiles(compiled, inputs) == [is_direct]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("shape", [(9, 3), (30000, 5), (40, 7, 6)])
def test_totals_of_a_few_columns_stay_in_locals(shape, dtype):
    def totals(x):
        axes = list(range(len(shape) - 1))
        return tf.reduce_sum(x * x, axes), tf.reduce_max(x, axes)

    x = (4 * random(*shape)).astype(dtype)
    compiled = check(totals, x, tolerance=1e-4)
    assert shape[-1] > 3 or "in_locals" in compiled.plan([x])


@pytest.mark.parametrize("units", [1, 5, 32])
def test_narrow_layer_reads_swapped_rows_where_they_lie(units):
    kernel = tf.Variable(random(32, units, dtype="float64"))

    def step(x):
        with tf.GradientTape() as tape:
            y = tf.tanh(tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 32]) @ kernel)
            loss = y * tf.range(60 * 14, dtype=tf.float64)[:, None]
        return y, tape.gradient(loss, kernel)

    x = random(60, 14, 32, dtype="float64")
    assert (scratch_bytes(check(step, x), [x]) < x.nbytes) == (units < 32)


@pytest.mark.parametrize("count", [5, 150])
def test_kernels_that_differ_in_sizes_and_constants_share_their_code(count):
    def scaled(*xs):
        return [tf.exp(x * (0.5 + i)) + tf.reduce_max(x, 0) for i, x in enumerate(xs)]

    inputs = [random(40 + i, 48 + 16 * i) / 50 for i in range(count)]
    assert check(scaled, *inputs).figure(inputs, "functions") < 12


@pytest.mark.parametrize("paddings", [[[0, 0], [1, 2], [0, 1], [0, 0]], [[0, 0]] * 3 + [[2, 1]]])
def test_a_thin_border_is_written_alone(paddings):
    inputs = [random(2, 30, 30, 24)]
    compiled = check(lambda x: tf.pad(tf.sin(x), paddings, constant_values=7.0), *inputs)
    domains = re.findall(r"kernel \[([\d, ]+)\]", compiled.plan(inputs))
    sizes = [np.prod([*map(int, domain.split(", "))]) for domain in domains]
    assert max(sizes) == inputs[0].size
