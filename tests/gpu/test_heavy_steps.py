"""Steps that stay on the GPU, with less around them."""

import numpy as np
import pytest
import tensorflow as tf
from small_models import ROWS, assert_close, fit, make_model
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

from stepfuse.backend import ops
from stepfuse.devices.choice import GPU
from stepfuse.devices.graph_calls import GraphCall
from stepfuse.frontends.keras import gpu_steps
from stepfuse.settings import settings


@pytest.fixture(autouse=True)
def on_gpu(compiled, monkeypatch):
    monkeypatch.setattr(settings, "device", GPU)
    return lambda: compiled(native=False, declines=True)


def counting(monkeypatch, owner, name):
    """Returns a list that gains the arguments of each call."""
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (calls.append(given), method(*given))[1])
    return calls


def steps_among(calls):
    return [name for _, name, *_ in calls if b"step" in name]


@pytest.mark.parametrize("most_held", [0, 1 << 30], ids=["streamed", "held"])
@pytest.mark.parametrize("jit_compile", [True, False])
def test_an_epoch_is_one_call(on_gpu, monkeypatch, jit_compile, most_held):
    def train():
        model = make_model(dropout=0.3, jit_compile=jit_compile, kernel_regularizer="l2")
        return fit(model, batch_size=2, shuffle=True), model.get_weights()

    expected = train()
    monkeypatch.setattr(gpu_steps, "MOST_HELD_BYTES", most_held)
    calls = counting(monkeypatch, context.Context, "call_function")
    with on_gpu():
        assert_close(train(), expected)
    assert len(steps_among(calls)) == 3


def test_held_data_is_not_transferred_again(on_gpu, stand_in):
    with on_gpu():
        model, before = make_model(), stand_in.transfers.value
        fit(model, batch_size=1)
    assert stand_in.transfers.value - before < 96


def test_data_that_does_not_fit_is_streamed(on_gpu, stand_in, monkeypatch):
    rows = np.tile(ROWS, (2000, 1))

    def train():
        model = make_model()
        options = {"batch_size": 4000, "shuffle": False, "verbose": 0}
        return model.fit(rows[:, :4], rows[:, 4:], **options).history["loss"], model.get_weights()

    expected = train()
    monkeypatch.setattr(stand_in.memory_limit, "value", stand_in.bytes_in_use.value + (2 << 20))
    calls = counting(monkeypatch, context.Context, "call_function")
    with on_gpu():
        assert_close(train(), expected)
    assert len(steps_among(calls)) == 1


def test_an_error_in_many_steps_is_that_of_one(on_gpu, monkeypatch):
    def train():
        model, rows = make_model(), ROWS.copy()
        model.compile("sgd", lambda y, x: x * tf.debugging.check_numerics(y, ""), jit_compile=False)
        rows[50, 5] = np.nan
        with pytest.raises(tf.errors.InvalidArgumentError) as raised:
            model.fit(rows[:, :4], rows[:, 4:], batch_size=8, shuffle=False, verbose=0)
        return model.get_weights(), "NaN" in raised.value.message

    expected, calls = train(), counting(monkeypatch, gpu_steps.GpuSteps, "run")
    with on_gpu():
        assert_close(train(), expected)
    assert calls


@pytest.mark.parametrize("device", [GPU, "auto"])
def test_eager_code_is_one_call_and_an_error_leaves_stocks_state(agree, monkeypatch, device):
    script = """
    steps = tf.Variable(0.0)
    try:
        for scale in [*np.linspace(1, 2, 9, dtype="float32"), np.float32("nan")]:
            steps.assign_add(1.0)
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.sin(x * w * scale))
            slope = tf.debugging.assert_all_finite(tape.gradient(loss, w), "")
            w.assign_sub(0.1 * slope)
    except tf.errors.InvalidArgumentError:
        seen += [loss, slope, w, steps]
    """
    calls = counting(monkeypatch, GraphCall, "__call__")
    monkeypatch.setattr(settings, "device", device)
    ended = agree(script, least=0, declines=True)
    finished = len(calls) - 1 if device == GPU else ended.native_calls
    assert np.isnan(ended.loss) and finished >= 5


def test_eager_code_keeps_clear_of_grapplers_rewrites(agree, monkeypatch):
    script = """
    for _ in range(6):
        y = tf.math.log(tf.nn.softmax(x * w * 500)) + tf.sin(x)
        seen.append(y)
    """
    calls = counting(monkeypatch, GraphCall, "__call__")
    assert np.isinf(agree(script, least=0, declines=True).y).any() and calls


def test_a_call_on_a_batch_is_one_call(on_gpu, monkeypatch):
    def run(model):
        return model.train_on_batch(ROWS[:, :4], ROWS[:, 4:]), model.predict(
            ROWS[:9, :4], verbose=0
        )

    model = make_model()
    expected = [run(model) for _ in range(4)]
    with on_gpu():
        model = make_model()
        found = [run(model) for _ in range(3)]
        calls = counting(monkeypatch, context.Context, "call_function")
        eager_ops = counting(monkeypatch, pywrap_tfe, "TFE_Py_FastPathExecute")
        found.append(run(model))
        assert not eager_ops
    assert_close(found, expected)
    assert len(calls) == 2


def test_a_pipeline_runs_natively_beside_the_gpu(compiled, gpu):
    def train():
        rows = tf.data.Dataset.from_tensor_slices(np.tile(ROWS, (4, 1)))
        batches = rows.map(lambda row: (tf.sin(row[:4]), row[4:])).batch(32)
        return make_model().fit(batches, epochs=2, verbose=0).history["loss"]

    expected = train()
    with compiled(declines=True) as seen:
        assert_close(train(), expected)
    assert seen.native_calls == 24 and ops.gpu() == gpu


SCRIPT = """
import os, keras, numpy as np
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
model.compile("sgd", "mse")
history = model.fit(np.ones((64, 4)), np.ones((64, 2)), batch_size=2, verbose=0).history
print(history, "cache_dir" in os.popen("env").read())
"""


def test_a_second_process_compiles_nothing_in_xla(stepfuse_run, empty_cache, tmp_path):
    def compiles():
        process = stepfuse_run(
            "--device", "gpu", "script.py", XDG_STATE_HOME=str(tmp_path), **logging
        )
        assert process.returncode == 0, process.stderr[-2000:]
        outputs.add(process.stdout)
        assert "Try loading serialized cache entry" in process.stderr
        return "Serializing and saving cache entry" in process.stderr

    (tmp_path / "script.py").write_text(SCRIPT)
    logging = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "device_executable_persistor=2"}
    logging["STAND_IN_IS_MEASURED"] = "1"  # So the first process does more than the second.
    outputs = set()
    assert [compiles(), compiles()] == [True, False]
    for path in empty_cache.glob("*/*.pb"):
        path.write_bytes(b"damaged")
    assert compiles()
    [output] = outputs
    assert output.endswith("False\n")
