"""Seeded random programs of nested loops, branches, scatters, variables and gradients.

A program is drawn as a tree of closures before any tracing, so that it is the same program however
often TensorFlow traces its parts. Every tensor in its state is a [rows, columns] matrix.
"""

import random

import numpy as np
import tensorflow as tf

STATE_SIZE = 3


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows = self.random.choice([2, 3, 5, 8])
        self.columns = self.random.choice([1, 3, 8, 13, 37])
        self.numbers = np.random.default_rng(seed)
        self.differentiates = self.random.random() < 0.6
        self.kernel = tf.Variable(self.numbers.normal(size=[self.columns] * 2) / self.columns)
        self.memory = tf.Variable(self.matrix())

    def matrix(self):
        return self.numbers.normal(size=(self.rows, self.columns))

    def inputs(self):
        counts = self.numbers.integers(0, 4, 2, dtype=np.int32)
        return [*(self.matrix() for _ in range(STATE_SIZE)), *counts]

    def slot(self):
        return self.random.randrange(STATE_SIZE)

    def position(self):
        """A row that depends on the counters in scope."""
        which, shift = self.random.randrange(-3, 0), self.random.randrange(7)
        return lambda counters: (counters[which % len(counters)] + shift) % self.rows

    def expression(self):
        first, second, position = self.slot(), self.slot(), self.position()
        rows = self.rows
        picks = self.numbers.integers(0, rows, rows)
        form = self.random.choice([
            lambda a, b, i: a,
            lambda a, b, i: a * 0.5 + b * 0.25,
            lambda a, b, i: tf.tanh(a) * tf.sigmoid(b),
            lambda a, b, i: tf.sin(a @ self.kernel + b[i]),
            lambda a, b, i: tf.tanh(a @ tf.transpose(b)) @ tf.sin(a) / rows,
            lambda a, b, i: a - tf.reduce_mean(b, 0),
            lambda a, b, i: a * tf.nn.softmax(b),
            lambda a, b, i: tf.where(a > 0.123, a, b * 0.5),
            lambda a, b, i: a[::-1] * 0.5 + b[:, ::-1] * 0.25,
            lambda a, b, i: tf.reshape(tf.transpose(a), [rows, -1]),
            lambda a, b, i: tf.concat([a[i:], b[:i]], 0),
            lambda a, b, i: a + tf.reduce_mean(tf.sin(b[: i + 1]), 0) * 0.5,
            lambda a, b, i: a * tf.cos(tf.reduce_mean(tf.gather(b, tf.range(i, rows)))),
            lambda a, b, i: tf.gather(a * 0.5, (picks + tf.cast(i, tf.int64)) % rows) + b * 0.1,
            lambda a, b, i: tf.tensor_scatter_nd_update(a, [[i]], [b[rows - 1 - i] * 0.5]),
            lambda a, b, i: tf.tensor_scatter_nd_update(a, [[i, 0]], [tf.reduce_mean(b)]),
            lambda a, b, i: tf.tensor_scatter_nd_add(a, (picks[:, None] + 1) % rows, tf.sin(b) / 4),
            lambda a, b, i: tf.math.unsorted_segment_sum(tf.sin(a), picks, rows) / 2,
            lambda a, b, i: tf.pad(a[1:], [[0, 1], [0, 0]]) + b * 0.1,
            lambda a, b, i: tf.map_fn(lambda row: tf.sin(row + b[i]), a),
            lambda a, b, i: tf.scan(lambda total, row: tf.tanh(total + row), a, b[i]),
        ])  # fmt: skip
        shape = [rows, self.columns]
        return lambda state, counters: tf.ensure_shape(
            form(state[first], state[second], position(counters)), shape
        )

    def assignment(self, _depth):
        target, expression = self.slot(), self.expression()

        def run(state, counters):
            return [*state[:target], expression(state, counters), *state[target + 1 :]]

        return run

    def rotation(self, _depth):
        return lambda state, _: [*state[1:], state[0]]

    def variable_access(self, _depth):
        slot, position = self.slot(), self.position()
        write = self.random.choice([
            lambda x, i: self.memory.assign(x),
            lambda x, i: self.memory.assign_sub(tf.sin(x + self.memory) / 2),
            lambda x, i: self.memory.scatter_nd_add([[i]], tf.sin(x[:1])),
            lambda x, i: self.memory.assign(self.memory[::-1]),
        ])  # fmt: skip
        reads_old = self.random.random() < 0.5

        def run(state, counters):
            old = self.memory.read_value()
            write(tf.stop_gradient(state[slot]), position(counters))
            seen = tf.stop_gradient(old if reads_old else self.memory.read_value())
            return [*state[:-1], state[-1] * 0.5 + seen * 0.25]

        return run

    def branch(self, depth):
        arms = [self.block(depth + 1) for _ in range(self.random.choice([2, 2, 3]))]
        slot, position = self.slot(), self.position()

        def run(state, counters):
            choices = [lambda arm=arm: arm(state, counters) for arm in arms]
            if len(arms) == 2:
                return tf.cond(state[slot][position(counters), 0] > 0.0123, *choices)
            return tf.switch_case(position(counters), choices)

        return run

    def loop(self, depth):
        body, limit = self.block(depth + 1), self.random.choice([None, None, 1, 3])

        def run(state, counters):
            iterations = counters[-1] % 4 if limit is None else limit
            return tf.while_loop(
                lambda i, _: i < iterations,
                lambda i, state: (i + 1, body(state, [*counters, i])),
                (0, state),
            )[1]

        return run

    def block(self, depth):
        kinds = [self.assignment] * 5 + [self.rotation, self.variable_access]
        kinds += [self.branch, self.loop] * (3 - depth)
        count = self.random.randint(1, 3) + 2 * (depth == 0)
        statements = [self.random.choice(kinds)(depth) for _ in range(count)]

        def run(state, counters):
            for statement in statements:
                state = statement(list(state), counters)
            return state

        return run

    def program(self):
        block = self.block(0)

        def run(*inputs):
            state, counters = list(inputs[:STATE_SIZE]), list(inputs[STATE_SIZE:])
            if not self.differentiates:
                return block(state, counters)
            with tf.GradientTape() as tape:
                tape.watch(state)
                results = block(state, counters)
                loss = tf.add_n([tf.reduce_sum(tf.sin(result)) for result in results])
            slopes = tape.gradient(loss, [*state, self.kernel])
            return results, [tf.convert_to_tensor(g) for g in slopes if g is not None]

        return tf.autograph.experimental.do_not_convert(run)
