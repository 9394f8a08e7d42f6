"""Turns a table's case into a new one: other dtypes, extents, surrounding ops and values."""

import copy

import numpy as np
import tensorflow as tf

from ops.table import FLOATS, INTEGERS, Variable

EXTENTS = (0, 1, 1, 2, 2, 3, 4, 5, 8, 9, 16, 17, 33)
MOST_ELEMENTS = 40_000


def _through_views(function):
    """The op reads its inputs through strides, as it does when a view is fused into it."""

    def view(x):
        if not tf.is_symbolic_tensor(x) or not x.shape.rank:
            return x
        return tf.stack([tf.zeros_like(x), x[::-1]], -1)[::-1, ..., 1]

    return lambda *inputs: function(*map(view, inputs))


def _with_readers(function):
    """The op's results are also read backwards, and twice."""

    def reading(*inputs):
        results = [x for x in tf.nest.flatten(function(*inputs)) if tf.is_symbolic_tensor(x)]
        ranked = [x for x in results if x.shape.rank]
        return results, [tf.concat([tf.transpose(x)[::-1], tf.transpose(x)], 0) for x in ranked[:3]]

    return reading


SURROUNDINGS = (lambda function: function, tf.function, _through_views, _with_readers)


class Mutator:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def mutant(self, case):
        """Equal dtypes stay equal, and so do equal extents, so most mutants still trace."""
        arrays = [x.value if isinstance(x, Variable) else np.asarray(x) for x in case.inputs]
        dtypes = {name: self._dtype(name) for name in sorted({x.dtype.name for x in arrays})}
        extents = {n: self._extent(n) for n in sorted({n for x in arrays for n in x.shape})}
        mutant = copy.copy(case)
        mutant.inputs = []
        for value, array in zip(case.inputs, arrays, strict=True):
            shape = [extents[n] for n in array.shape]
            if np.prod(shape) > MOST_ELEMENTS:
                raise ValueError("too large")
            with np.errstate(invalid="ignore"):
                array = np.resize(array, shape).astype(dtypes[array.dtype.name])
            is_variable = isinstance(value, Variable)
            mutant.inputs.append(Variable(self.values(array, case.tame)) if is_variable else array)
        if case.avoids and case.avoids(*mutant.inputs):
            raise ValueError("stock is no oracle here")
        mutant.function = self.choose(SURROUNDINGS)(case.function)
        return mutant

    def _dtype(self, name):
        roll = self.random.random()
        if roll < 0.5:
            return name
        if roll > 0.85:
            return self.choose((*FLOATS, *INTEGERS, "bool"))
        return self.choose(FLOATS if name in FLOATS else ("int32", "int64"))

    def _extent(self, extent):
        return self.choose(EXTENTS) if self.random.random() < 0.5 else extent

    def values(self, array, tame):
        """An array like this one, with a share of its elements changed."""
        array = np.array(array)
        if not array.size or self.random.random() < 0.25:
            return array
        if tame:
            return (array * self.random.uniform(0.5, 1, array.shape)).astype(array.dtype)
        is_changed = self.random.random(array.shape) < self.choose((1 / array.size, 0.1, 0.5, 1))
        changes = self._floats(array) if array.dtype.kind == "f" else self._integers(array)
        return np.where(is_changed, changes.astype(array.dtype), array)

    def _floats(self, array):
        if self.random.random() < 0.4:
            return self.random.normal(size=array.shape) * self.choose((0.01, 1, 1, 10))
        denormal = np.finfo(array.dtype).smallest_normal / 4
        awkward = [np.nan, np.inf, -np.inf, denormal, -denormal, 0, 1, -1, 0.5, 2, -3, 100]
        return self.random.choice(self.random.choice(awkward, self.choose((1, 2, 12))), array.shape)

    def _integers(self, array):
        """Near the table's own, since they may be sizes or indices."""
        others = self.random.choice(array.ravel(), array.shape)
        steps = self.random.integers(-1, 2, array.shape) * self.choose((0, 1))
        return others + steps.astype(array.dtype)

    def nudged(self, array):
        """The same values but for their last few bits, and with no denormals."""
        if array.dtype.kind != "f":
            return array
        bits = self.random.integers(-8, 9, array.shape) * np.finfo(array.dtype).eps
        is_denormal = np.abs(array) < np.finfo(array.dtype).smallest_normal
        return (array * np.where(is_denormal, 0, 1 + bits)).astype(array.dtype)
