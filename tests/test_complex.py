"""Complex tensors at the edges of programs, and transforms that are large enough to share cores."""

import numpy as np
import pytest
import tensorflow as tf
from differential import assert_agree, check, random

X = random(4, 8)


def size(z):
    return tf.tanh(tf.abs(tf.signal.fft(z * z))) * 2 + 1


@pytest.mark.parametrize("shape", [(37, 512), (5, 1000), (3, 13 * 7), (2, 40, 48)])
def test_large_transforms(shape):
    def round_trip(x):
        spectrum = (tf.signal.rfft if len(shape) == 2 else tf.signal.rfft2d)(x)
        return tf.math.imag(spectrum), tf.signal.irfft(spectrum, [shape[-1]])

    check(round_trip, random(*shape, dtype="float64"))


@pytest.mark.parametrize("edge", ["argument", "result", "variable", "constant", "op", "length"])
def test_the_real_work_around_what_stays_is_compiled(compiled, edge, no_call_outs):
    variable, table = tf.Variable(X + 1j), np.exp(1j * random(20, 4, 8))
    source = {
        "argument": lambda x, z: z,
        "result": lambda x, z: tf.complex(x, x),
        "variable": lambda x, z: variable.assign(tf.complex(x, -x)),
        "constant": lambda x, z: tf.complex(x, x) * table,
        "op": lambda x, z: tf.math.log(tf.complex(x, x)),
        "length": lambda x, z: tf.pad(tf.complex(x, x), [[0, 0], [0, 29]]),
    }[edge]

    def function(x, z):
        z = source(tf.sin(x) * 3, z)
        return size(z), z * 2 if edge == "result" else x

    expected = tf.function(function)(X, X * 1j)
    with compiled(declines=True) as seen:
        traced = tf.function(function)
        found = [traced(X, X * 1j) for _ in range(4)][-1]
    assert {each.reason for each in seen.declined} <= {"unsupported_dtype", "unsupported_attribute"}
    assert seen.declined
    for ours, theirs in zip(found, expected, strict=True):
        assert_agree(np.abs(ours), np.abs(theirs), 1e-4)
