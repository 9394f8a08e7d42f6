"""Runs a script on stock TensorFlow and then instrumented, in this process, and compares."""

import itertools
import linecache
import textwrap
import types

import numpy as np
import pytest
import tensorflow as tf

from stepfuse.frontends.eager.instrument import census, loading
from stepfuse.frontends.eager.packages import ledger

PRELUDE = """\
import collections, functools, math, types
import keras, numpy as np, tensorflow as tf
keras.utils.set_random_seed(3)
x = tf.constant(np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3))
w = tf.Variable([0.5, -1.0, 2.0])
seen = []
"""
_numbers = itertools.count()


def plain(value):
    """Tensors and variables as arrays, with their types kept apart from other values'."""
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return [[key, plain(item)] for key, item in value.items()]
    if isinstance(value, tf.IndexedSlices):
        return ["sparse", plain(tf.convert_to_tensor(value))]
    if tf.is_tensor(value):
        return [value.dtype if isinstance(value.dtype, str) else value.dtype.name, value.numpy()]
    return value


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, list):
        assert len(got) == len(expected)
        for one, other in zip(got, expected, strict=True):
            assert_same(one, other)
    elif np.asarray(expected).dtype.kind == "f":
        assert np.shape(got) == np.shape(expected)
        np.testing.assert_allclose(got, expected, rtol=2e-4, atol=1e-5)
    else:
        np.testing.assert_array_equal(got, expected)


@pytest.fixture
def agree(compiled, tmp_path, monkeypatch):
    """`agree(script)` asserts that the script leaves the same list `seen` as on stock.

    It returns the instrumented run's namespace, with `native_calls` and `declined` added.
    """

    def execute(path):
        namespace = {"__name__": "script", "__file__": str(path)}
        exec(loading.compile_script(path.read_bytes(), str(path)), namespace)
        return namespace

    def run(script, *, least=1, prelude=PRELUDE, instruments_packages=False, **options):
        if not instruments_packages:  # A package would stay so for later tests.
            monkeypatch.setattr(census, "_count_in_packages", lambda *_: None)
        path = tmp_path / f"script{next(_numbers)}.py"
        path.write_text(prelude + textwrap.dedent(script))
        linecache.checkcache()
        expected = plain(execute(path)["seen"])
        monkeypatch.setattr(ledger, "_debt", 0.0)
        with compiled(native=least > 0, **options) as observed:
            namespace = execute(path)
        assert expected, "the script has recorded nothing"
        assert_same(plain(namespace["seen"]), expected)
        assert observed.native_calls >= least
        extras = {"native_calls": observed.native_calls, "declined": observed.declined}
        return types.SimpleNamespace(**namespace | extras)

    return run
