"""What the tables of cases are written with."""

import inspect
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from differential import random

FLOATS = ("float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
USUAL = (*FLOATS, "int32", "int64")

raw = tf.raw_ops


@dataclass
class Variable:
    """An input that the function receives as a `tf.Variable`."""

    value: np.ndarray


class Case:
    """A function and its inputs.

    `bad` maps an input's place to values for it, each of which TensorFlow refuses. `fixed` keeps
    the inputs' first extents known, even when the table is run with run-time extents. Clear
    `fuzzed` if stock's results could differ from run to run, as a random stream's do. `tame` keeps
    the fuzzer near these values, since on wilder ones stock has no one answer. `avoids` takes a
    mutant's inputs, and says whether stock has a known fault on them.
    """

    def __init__(
        self,
        function,
        *inputs,
        bad=None,
        fixed=False,
        tolerance=None,
        fuzzed=True,
        tame=False,
        avoids=None,
    ):
        caller = inspect.currentframe().f_back
        self.line = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
        self.function = function
        self.inputs = inputs
        self.bad = bad or {}
        self.fixed = fixed
        self.tolerance = tolerance
        self.fuzzed = fuzzed
        self.tame = tame
        self.avoids = avoids


def gradient(function):
    """The function's result and its gradients with respect to its float inputs."""

    def differentiated(*inputs):
        floats = [x for x in inputs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            result = function(*inputs)
            loss = tf.sin(tf.nest.flatten(result)[0])
        found = tape.gradient(loss, floats)
        return result, [tf.convert_to_tensor(each) for each in found if each is not None]

    return differentiated


def each(*functions):
    """Several functions of the same inputs, as one."""
    return lambda *inputs: [function(*inputs) for function in functions]


def edges(dtype):
    """37 values, with the type's awkward ones among them."""
    if dtype in FLOATS:
        awkward = [np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, 1.5, 2.5, -2.5, 1e-20, 6, 30, -30, -200]
    else:
        awkward = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, np.iinfo(dtype).max - 1]
    return np.concatenate([np.array(awkward, dtype), random(37 - len(awkward), dtype=dtype)])


def positive(*shape, dtype="float32", seed=0):
    return np.abs(random(*shape, dtype=dtype, seed=seed)) + np.array(1, dtype)


def ints(*values, dtype="int32"):
    return np.array(values, dtype)
