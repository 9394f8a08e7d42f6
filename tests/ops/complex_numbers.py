"""Complex numbers, which a case makes from two real inputs and takes apart again."""

from functools import partial

import tensorflow as tf
from differential import random

from ops.table import FLOATS, Case, each, gradient, ints, raw

signal = tf.signal


def on_complex(function):
    def on_parts(real, imaginary, *rest):
        results = tf.nest.flatten(function(tf.complex(real, imaginary), *rest))
        return [
            tf.stack([tf.math.real(z), tf.math.imag(z)], -1) if z.dtype.is_complex else z
            for z in results
        ]

    return on_parts


def case(function, *shape, dtype="float32", more=(), **options):
    parts = (random(*shape, dtype=dtype, seed=seed) for seed in (1, 2))
    return Case(gradient(on_complex(function)), *parts, *more, tame=True, **options)


def turning(z):
    def step(at, z):
        return at + 1, tf.cond(at % 2 == 0, lambda: z * z / 3, lambda: z + 0.5j)

    return tf.while_loop(lambda at, _: at < 3, step, (0, z))[1]


ARITHMETIC = [
    *(
        case(function, 5, 3, dtype=dtype)
        for dtype in FLOATS
        for function in (
            lambda z: tf.exp(z * [1j, 2, 0.5 - 1j]) - tf.square(-z) + tf.ones_like(z),
            lambda z: z / (tf.math.conj(z[::-1]) + 4),
            lambda z: tf.abs(z * [0, 1, 1j]),
        )
    ),
    case(each(*(partial(tf.cast, dtype=to) for to in (tf.complex128, tf.float64))), 4),
    case(lambda z, n: z * tf.cast(n, z.dtype), 4, more=[ints(1, -2, 3, 0)]),
    case(lambda z: tf.matmul(z, z * 1j + 1, transpose_a=True), 5, 3),
    case(lambda z: tf.matmul(z, z + 1j, adjoint_a=True) @ tf.linalg.adjoint(z), 2, 4, 3),
    case(
        lambda z: tf.einsum("abi,acj->bcj", z, z + 2j) * tf.einsum("aij->j", z),
        2,
        4,
        3,
        dtype="float64",
    ),
    case(turning, 3, fixed=True),
]

MOVES = [
    case(lambda z: tf.pad(tf.concat([z, tf.roll(z, 1, 1)], 1), [[1, 0], [0, 2]])[1:, ::2], 4, 3),
    case(lambda z: tf.stack(tf.unstack(tf.tile(z, [1, 2]), axis=1)[1:4]), 4, 3),
    case(lambda z: tf.gather(z, [2, 0, 2], axis=1) * tf.gather_nd(z, [[0, 1]]), 4, 3),
    case(lambda z: tf.cumsum(z, 1) * tf.reduce_mean(z, 0) + tf.reduce_sum(z), 4, 3, fixed=True),
    case(lambda z: tf.where(tf.math.real(z) > 0, z, tf.reverse(z, [1])), 4, 3),
    case(lambda z: tf.linalg.diag(tf.linalg.diag_part(z)) + tf.linalg.band_part(z, 1, 0), 2, 3, 3),
    case(
        each(
            lambda z: tf.split(z, [1, 2], 1) + tf.split(z, 3, 1),
            lambda z: tf.squeeze(tf.expand_dims(tf.ensure_shape(z, [None, 3]), 1), 1),
            lambda z: tf.linalg.tensor_diag_part(tf.linalg.tensor_diag(z[0])),
            lambda z: raw.Add(x=tf.fill([3], z[0, 0]), y=raw.ZerosLike(x=z) - raw.OnesLike(x=z)),
            lambda z: raw.Select(condition=tf.math.imag(z) > 0, x=z, y=-z),
            lambda z: tf.dynamic_stitch([[1], [0]], [z[:1], z[1:2]]),
            lambda z: (raw.Rank(input=z), raw.Size(input=z), raw.Shape(input=z)),
            lambda z: raw.ShapeN(input=[z, z]),
        ),
        4,
        3,
    ),
]

TRANSFORMS = [
    *(case(signal.fft, 3, length, tolerance=1e-4) for length in (1, 2, 32, 60)),
    case(signal.ifft, 19, 14, dtype="float64"),
    case(each(signal.fft2d, signal.ifft2d), 2, 6, 8, tolerance=1e-4),
    case(each(signal.ifft3d, signal.fft3d), 2, 3, 4, 5, dtype="float64"),
    *(
        case(partial(signal.irfft, fft_length=[length]), 3, 6, dtype="float64", fixed=True)
        for length in (10, 11, 16)
    ),
    Case(
        on_complex(each(*(partial(signal.irfft, fft_length=[length]) for length in (1, 2, 7)))),
        random(3, 6),
        random(3, 6, seed=1),
        fixed=True,
        tame=True,
    ),
    case(each(signal.irfft2d, signal.irfft3d), 2, 3, 4, 5, dtype="float64", fixed=True),
    case(
        lambda z: [
            transform(tf.math.real(z))
            for transform in (signal.rfft2d, signal.rfft3d, partial(signal.rfft, fft_length=[5]))
        ],
        2,
        3,
        4,
        6,
        dtype="float64",
        fixed=True,
    ),
    Case(
        gradient(lambda x: tf.abs(signal.stft(x, 12, 5))), random(9, 40), tolerance=1e-4, tame=True
    ),
    Case(
        lambda x: (lambda z: tf.atan2(tf.math.imag(z), tf.math.real(z)))(signal.rfft(x - 1)),
        random(20, 12, dtype="float64"),
        tame=True,
    ),
    Case(gradient(partial(signal.dct, norm="ortho")), random(4, 10, dtype="float64"), tame=True),
]
