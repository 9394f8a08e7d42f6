"""Loops, branches, lists and their gradients, against TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from differential import Compiled, check, check_failure, random, with_gradients


def test_while_with_break_and_scalar_state():
    def collatz(n):
        steps = tf.constant(0)
        for _ in tf.range(1000):
            if n == 1:
                break
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps

    compiled = check(collatz, np.int32(27))
    compiled.check([np.int32(1)])


def test_loop_variables_that_swap():
    def fibonacci(a, b, iterations):
        return tf.while_loop(
            lambda i, *_: i < iterations, lambda i, a, b, c: (i + 1, b, a + b, a), (0, a, b, a)
        )

    compiled = check(fibonacci, random(19), random(19, seed=1), np.int32(7))
    compiled.check([random(19), random(19, seed=1), np.int32(0)])


@pytest.mark.parametrize("dynamic", [False, True])
def test_branch_for_each_row_with_gradients(dynamic):
    kernels = [tf.Variable(random(9, 9, seed=seed) / 3) for seed in range(2)]

    def row(x):
        return tf.cond(x[1] > 0, lambda: x[None] @ kernels[0], lambda: x[None] @ kernels[1])[0]

    check(with_gradients(lambda x: tf.map_fn(row, x), *kernels), random(11, 9), dynamic=dynamic)


def test_unrolled_calls_are_emitted_once():
    kernels = [tf.Variable(random(9, 9, seed=seed) / 3) for seed in range(2)]

    @tf.function
    def row(x):
        return tf.cond(x[0, 1] > 0, lambda: tf.tanh(x @ kernels[0]), lambda: x @ kernels[1])

    def functions(count):
        def rows(x):
            return tf.concat([row(x[i : i + 1]) for i in range(count)], 0)

        x = random(count, 9)
        return check(with_gradients(rows, *kernels), x).figure([x], "functions")

    assert functions(24) <= functions(8) + 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_scan_and_foldl_with_gradients(dynamic):
    kernel = tf.Variable(random(5, 5) / 3)

    def recur(x):
        states = tf.scan(lambda h, row: tf.tanh(h @ kernel + row), x)
        return states + tf.foldl(lambda a, row: a * 0.5 + row, x)

    check(with_gradients(recur, kernel), random(6, 3, 5), dynamic=dynamic)


def test_nested_loops_with_gradients():
    def nested(x):
        for i in tf.range(3):
            for j in tf.range(i + 1):
                x = tf.sin(x) * 0.9 if (i + j) % 2 == 0 else x * x[j] + 0.1
        return x

    check(with_gradients(nested), random(10))


def test_steps_of_an_adaptive_length_with_gradients():
    def integrate(y):
        kept, count, now, step = tf.TensorArray(tf.float32, 0, dynamic_size=True), 0, 0.0, 0.5
        while tf.less(now, 1.0):
            if step * tf.reduce_max(tf.abs(tf.sin(y))) < 0.2:
                y, now = y + step * tf.sin(y), now + step
                kept, count = kept.write(count, y), count + 1
            else:
                step /= 2
        return kept.stack()

    check(with_gradients(integrate), random(5))


def test_first_push_in_one_arm():
    def pushed(x):
        def push(items, item):
            return tf.raw_ops.TensorListPushBack(input_handle=items, tensor=item)

        kind = {"element_shape": -1, "element_dtype": x.dtype}
        empty = tf.raw_ops.EmptyTensorList(max_num_elements=-1, **kind)
        items = tf.cond(x[0] > 0, lambda: empty, lambda: push(empty, tf.tile(x, [9]) / x[0]))
        return tf.raw_ops.TensorListStack(input_handle=push(items, tf.tile(x, [9])), **kind)

    check(pushed, random(5)).check([-random(5)])


def test_case():
    def pick(x, which):
        return tf.switch_case(which, [lambda: x + 1.0, lambda: x[:3] * x[1], lambda: tf.exp(x)])

    compiled = Compiled(with_gradients(pick), [random(7), np.int32(0)])
    for which in (-1, 0, 1, 2, 9):
        compiled.check([random(7), np.int32(which)])


def test_extents_that_change_each_iteration():
    def prefixes(x):
        total = tf.constant(0.0)
        for i in tf.range(1, tf.shape(x)[0]):
            total += tf.reduce_mean(tf.tanh(x[:i]) * x[i]) * total + 0.1
        return total

    check(with_gradients(prefixes), random(12, 3))


def test_growing_tensor_and_growing_list():
    def grow(x, iterations):
        rows, array = x[:1], tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[4])
        for i in tf.range(iterations):
            tf.autograph.experimental.set_loop_options(
                shape_invariants=[(rows, tf.TensorShape([None, 4]))]
            )
            rows = tf.concat([rows, tf.reduce_mean(rows, 0, keepdims=True) + x[1]], 0)
            array = array.write(2 * i, rows[-1])
        return rows, array.stack()

    compiled = check(grow, random(2, 4), np.int32(300), tolerance=1e-3)
    compiled.check([random(2, 4), np.int32(0)])


def test_variables_assigned_in_loops_and_branches():
    total, count = tf.Variable(random(21)), tf.Variable(0)

    def accumulate(x):
        before = total.read_value()
        for row in x:
            if row[0] > 0:
                total.assign_add(row)
                count.assign_add(1)
            else:
                total.assign(total[::-1])
        return before, total * 2.0

    check(accumulate, random(9, 21))


def test_scatter_in_a_loop_keeps_its_source_and_reads_its_own_rows():
    def smooth(x):
        y = x
        for i in tf.range(1, 20):
            y = tf.tensor_scatter_nd_update(y, [[i]], [y[i - 1] * 0.5 + y[i][::-1]])
        return x, y

    check(smooth, random(20, 11))


def test_independent_iterations_agree():
    def sample(x):
        return tf.map_fn(
            lambda w: tf.reduce_mean(tf.gather(x, tf.range(w, w + 9)), 0), starts, x.dtype
        )

    starts = tf.range(0, 190, 3)
    check(lambda x: tf.map_fn(sample, x), random(33, 200, 6, dtype="float64"))


@pytest.mark.parametrize("bad", [(40, 1, 0.5), (3, 0, 0.5), (3, 1, -1.0)])
def test_failure_deep_in_a_loop_changes_nothing(bad):
    total = tf.Variable(random(8))

    def risky(table, index, divisor, level):
        for i in tf.range(3):
            total.assign_add(table[0])
            for j in tf.range(2):
                if i + j == 3:
                    tf.debugging.assert_positive(level)
                    total.assign_add(tf.gather(table, index) * tf.cast(i // divisor, tf.float32))

    def inputs(index, divisor, level):
        return [random(5, 8), np.int32(index), np.int32(divisor), np.float32(level)]

    check_failure(risky, inputs(3, 1, 0.5), inputs(*bad))


def test_empty_map():
    compiled = Compiled(lambda x: tf.map_fn(tf.tanh, x), [random(3, 4)], dynamic=True)
    compiled.check([random(0, 4)])
    compiled.check([random(3, 4)])


def test_vectorized_map_that_falls_back_to_a_loop():
    def row(x):
        return tf.tensor_scatter_nd_max(x, [[1], [3]], x[-2:]) + tf.math.cumulative_logsumexp(x)

    compiled = check(lambda x: tf.vectorized_map(row, x, warn=False), random(5, 7))
    assert any("While" in node.op for node in compiled.function.function.walk())


class LeakyCell(keras.layers.Layer):
    state_size, output_size = (5, 1), 5

    def build(self, shape):
        self.kernel = self.add_weight(shape=(shape[-1] + 5, 5))

    def call(self, x, states):
        memory, age = states
        memory += (tf.tanh(tf.concat([x, memory], 1) @ self.kernel) - memory) / (age + 1)
        return memory, [memory, age + 1]


def test_masked_custom_cell():
    layer = keras.layers.RNN(LeakyCell(), return_sequences=True)
    x, mask = random(4, 7, 3), np.arange(7) < np.array([[7], [3], [1], [5]])
    layer(x, mask=mask)
    check(with_gradients(lambda x, mask: layer(x, mask=mask), layer.cell.kernel.value), x, mask)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "SimpleRNN"])
def test_masked_bidirectional_recurrent_layers(kind, dynamic):
    keras.utils.set_random_seed(0)
    layer = keras.layers.Bidirectional(getattr(keras.layers, kind)(5, return_sequences=True))
    x, mask = random(4, 7, 3), np.arange(7) < np.array([[7], [3], [1], [5]])
    layer(x, mask=mask)
    weights = [weight.value for weight in layer.trainable_weights]
    check(with_gradients(lambda x, mask: layer(x, mask=mask), *weights), x, mask, dynamic=dynamic)
