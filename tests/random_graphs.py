"""Seeded random straight-line graphs, aimed at fusion, threads and the sharing of memory.

Values are small whole numbers in mixed dtypes, so that sums in any order are exact and any
difference is a fault. Tensors are large enough to be split between cores.
"""

import random

import numpy as np
import tensorflow as tf

DTYPES = ["float32"] * 4 + ["float64", "int32", "int64", "uint8"]


def tame(x):
    """Keeps values small, and is not itself worth storing."""
    return tf.clip_by_value(x, tf.cast(0 if x.dtype == tf.uint8 else -5, x.dtype), 5)


def as_real(x):
    return x if x.dtype.is_floating else tf.cast(x, tf.float32)


def fit(x, model):
    """`x` in the dtype of `model`, cut or repeated to broadcast against it."""
    x = tf.cast(tf.abs(as_real(x)) if model.dtype == tf.uint8 else x, model.dtype)
    return x[
        tuple(
            slice(None) if a == b else slice(1) for a, b in zip(x.shape, model.shape, strict=True)
        )
    ]


def product(a, b):
    a = as_real(a)
    b = tf.cast(b, a.dtype)
    if a.shape[1] == b.shape[0]:
        return tame(a @ b)
    if a.shape[0] == b.shape[0]:
        return tame(tf.matmul(a, b, transpose_a=True))
    return tame(tf.matmul(a, b, transpose_b=True)) if a.shape[1] == b.shape[1] else a


def halves(a, b):
    cut = a.shape[1] // 2
    return tf.concat([tame(a[:, cut:] + a[:, cut:]), tf.minimum(a, fit(b, a))[:, :cut]], 1)


def rows_of(a, b):
    return tf.cast(tf.abs(as_real(b[:, 0])), tf.int32) % a.shape[0]


def scattered(a, b):
    rows = rows_of(a, a)[:, None]
    return tame(tf.tensor_scatter_nd_add(as_real(a), rows, as_real(tf.maximum(a, fit(b, a)))))


FORMS = [
    lambda a, b: tame(a + fit(b, a)),
    lambda a, b: tame(a * fit(b, a)),
    lambda a, b: tf.maximum(a, fit(b, a)),
    lambda a, b: tf.where(fit(b, a) > 1, a, tf.ones_like(a)),
    lambda a, b: fit(tf.floor(tf.sqrt(tf.abs(as_real(a)))), a),
    lambda a, b: tf.cast(tf.abs(as_real(a)), b.dtype),
    lambda a, b: tame(tf.reduce_sum(as_real(a), 0, keepdims=True)),
    lambda a, b: tame(tf.reduce_sum(as_real(a), 1, keepdims=True)),
    lambda a, b: tame(as_real(a) - tame(tf.reduce_sum(tf.cast(b, as_real(a).dtype)))),
    lambda a, b: tf.minimum(a, tf.reduce_max(a, 1, keepdims=True) // 2),
    lambda a, b: tf.cast(tf.argmax(a, 0)[None] % 5, tf.int32),
    lambda a, b: tf.transpose(a),
    lambda a, b: a[::-1],
    lambda a, b: tf.reshape(a, a.shape[::-1]),
    lambda a, b: tf.pad(a[1:], [[1, 0], [0, 0]]),
    lambda a, b: tf.gather(a, rows_of(a, b)),
    product,
    product,
    product,
    halves,
    scattered,
]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        extents = [self.random.choice([2, 7, 16, 45, 64, 130, 257]) for _ in range(2)]
        self.types = [
            (self.random.choices(extents, k=2), self.random.choice(DTYPES)) for _ in range(4)
        ]
        self.variables = [tf.Variable(value) for value in self.inputs()[:3]]

    def inputs(self):
        return [self.numbers.integers(0, 4, shape).astype(dtype) for shape, dtype in self.types]

    def program(self):
        state = self.random.getstate()

        def run(*inputs):
            self.random.setstate(state)
            values = [*inputs, *(variable.read_value() for variable in self.variables)]
            for _ in range(self.random.randint(8, 30)):
                a, b = self.random.choice(values[-5:]), self.random.choice(values)
                values.append(self.random.choice(FORMS)(*self.random.sample([a, b], 2)))
                if self.random.random() < 0.2:
                    variable = self.random.choice(self.variables)
                    old = variable.read_value()
                    values.append(variable.assign(tame(old + fit(values[-1], old))).read_value())
            return [values[-1], *self.random.sample(values, 3)]

        return tf.autograph.experimental.do_not_convert(run)
