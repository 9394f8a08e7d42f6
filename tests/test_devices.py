"""Several CPUs, and the choice of a device. Whatever needs a GPU is in gpu/."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from small_models import fit, flat

from stepfuse.backend import core, ops
from stepfuse.devices import calibration, choice
from stepfuse.devices.choice import CPU, GPU, Work


@pytest.mark.parametrize(
    ("work", "device"),
    [
        (Work(100, 1e6, 1e5), CPU),
        (Work(6800, 3e10, 2e9), GPU),
        (Work(100, 6e7, 1e6), CPU),
        (Work(100, 3e8, 1e6), GPU),
        (Work(100, 3e8, 1e6, is_eager=True), CPU),
        (Work(100, 3e8, 1e6, held_bytes=[10**7] * 2), CPU),
        (Work(600, 3e8, 1e6), CPU),
        (Work(600, 3e8, 1e6, uses_xla=True), GPU),
    ],
)
def test_the_estimate(monkeypatch, work, device):
    monkeypatch.setattr(calibration, "figures", calibration.Figures)
    monkeypatch.setattr(ops, "thread_count", lambda: 2)
    monkeypatch.setattr(core.processor(), "vector_bytes", 32)
    assert choice.estimate(work).device == device


def test_variables_on_two_cpus_are_read_and_written_between_calls(compiled):
    near = tf.Variable(1.0)
    with tf.device("CPU:1"):
        far = tf.Variable(0.0)
    step = tf.function(lambda: far.assign_add(near) * 2)
    with compiled() as seen:
        assert (step(), far.numpy()) == (2, 1)
        far.assign(10.0)
        assert (step(), far * 1) == (22, 11)
    assert seen.native_calls == 2


def test_asking_for_an_absent_gpu_is_an_error_before_the_script(python, tmp_path):
    (tmp_path / "script.py").write_text("print('started')")
    result = python(
        "-m", "stepfuse", "run", "--device", "gpu", "script.py", CUDA_VISIBLE_DEVICES=""
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "stepfuse: --device gpu: TensorFlow finds no GPU\n"


def test_mirrored_replicas_are_compiled_between_their_reductions(compiled):
    def train():
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "tanh")])
            model.compile("sgd", "mse")
        return flat([fit(model), [each.numpy() for each in model.weights[0].value.values]])

    expected = train()
    with compiled(declines=True) as seen:
        np.testing.assert_allclose(train(), expected, rtol=1e-4, atol=1e-6)
    assert seen.native_calls >= 2 * 36
    assert "internal_error" not in {each.reason for each in seen.declined}
