"""Values that move between variables and NumPy skip TensorFlow's Python, and nothing shows it."""

import importlib

import numpy as np
import pytest
import tensorflow as tf

from stepfuse.compat.private import ResourceVariable


def aligned(*shape):
    """A tensor can share the memory of such an array, which a variable must not."""
    space = np.ones(np.prod(shape) + 16, "float32")
    return space[-space.ctypes.data % 64 // 4 :][: np.prod(shape)].reshape(shape)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_weights_come_and_go_as_on_stock(compiled, monkeypatch, package):
    layer = importlib.import_module(package).layers.Dense(2)
    layer.build((None, 3))

    def script():
        seen = []
        for kernel in (np.arange(6).reshape(2, 3).T / 7, np.ones((3, 2), "float16"), aligned(3, 2)):
            layer.set_weights([kernel, np.float32([1e-42, np.nan])])
            kernel += 1
            layer.get_weights()[0] *= 0
            seen += layer.get_weights()
        with pytest.raises(ValueError, match="not compatible"):
            layer.set_weights([np.ones((2, 3)), np.ones(2)])
        return seen

    expected = script()
    with compiled(native=False):
        monkeypatch.setattr(ResourceVariable, "assign", None)
        monkeypatch.setattr(ResourceVariable, "read_value", None)
        for ours, theirs in zip(script(), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_stateless_scope_keeps_its_updates(compiled):
    import keras

    variable = keras.Variable(np.float32([1]))
    with compiled(native=False):
        with keras.StatelessScope():
            variable.assign(np.float32([2]))
            assert variable.numpy() == 2
        assert variable.numpy() == 1


def test_a_tape_watches_a_variable_that_is_looked_at(compiled):
    variable = tf.Variable(3.0)
    with compiled(native=False), tf.GradientTape() as tape:
        assert type(variable.numpy()) is np.float32
    assert len(tape.watched_variables()) == 1
