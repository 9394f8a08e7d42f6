"""`--verify` and `--explain`."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from stepfuse.backend import core
from stepfuse.diagnostics import explain
from stepfuse.diagnostics.verify import compare
from stepfuse.settings import settings


@pytest.fixture
def verdicts(monkeypatch):
    monkeypatch.setattr(settings, "verify", True)
    for name, empty in (("verdicts", []), ("compiled", []), ("covered", set())):
        monkeypatch.setattr(explain, name, empty)
    return explain.verdicts


@pytest.fixture
def wrong_kernel(monkeypatch):
    """Native code computes a cosine for every tanh."""
    right = core.compile_graph
    monkeypatch.setattr(
        core,
        "compile_graph",
        lambda text, *a, **k: right(text.replace(b" Tanh ", b" Cos "), *a, **k),
    )


def line_of(text):
    lines = Path(__file__).read_text().splitlines()
    return next(f"test_verify.py:{at}" for at, line in enumerate(lines, 1) if line.endswith(text))


def descend(calls):
    weights = tf.Variable([0.5, 1.0, 2.0], name="weights")

    @tf.function
    def step():
        weights.assign_add(tf.tanh(weights) / 100)  # The update.
        return 1

    for _ in range(calls):
        step()
    return weights.numpy()


def train():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh")])
    model.compile("sgd", "mse")
    rows = np.random.default_rng(0).normal(size=(80, 4)).astype("float32")
    history = model.fit(rows[:, :3], rows, batch_size=4, epochs=2, shuffle=False, verbose=0)
    return [
        *history.history["loss"],
        *model.get_weights()[0].ravel(),
        int(model.optimizer.iterations),
    ]


def around_an_unsupported_op():
    @tf.function
    def step(values):
        squashed = tf.tanh(values * 2) + 1
        return tf.strings.to_number(tf.strings.as_string(squashed))

    return [step(tf.constant([0.5, float(at)])).numpy() for at in range(4)]


def mapped():
    data = tf.data.Dataset.range(6).map(lambda at: tf.tanh(tf.cast(at, tf.float32) / 3) * 2)
    return list(data.as_numpy_iterator())


def in_a_session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        weights = tf.Variable([0.5, 1.0])
        update = weights.assign_add(tf.tanh(weights))
        session.run(weights.initializer)
        return [*(session.run(update) for _ in range(5)), session.run(weights)]


PATHS = [in_a_session, lambda: descend(5), train, around_an_unsupported_op, mapped]


def test_the_first_calls_and_a_sample_are_checked(compiled, verdicts):
    with compiled() as seen:
        descend(40)
    assert seen.native_calls == 40
    assert max(verdict.checks for verdict in verdicts) == len([1, 2, 3, 4, 8, 16, 32])


@pytest.mark.parametrize("path", PATHS)
def test_checking_does_not_disturb_the_run(compiled, verdicts, path):
    expected = path()
    with compiled(declines=True):
        np.testing.assert_allclose(path(), expected, rtol=1e-5, atol=1e-6)
    assert sum(verdict.checks for verdict in verdicts) >= 3
    assert all(not verdict.mismatch and verdict.largest < 1e-4 for verdict in verdicts)


@pytest.mark.parametrize("path", PATHS)
def test_a_wrong_kernel_is_caught_and_tensorflow_goes_on(compiled, verdicts, wrong_kernel, path):
    expected = path()
    with compiled(declines=True):
        np.testing.assert_allclose(path(), expected, rtol=1e-5, atol=1e-6)
    assert any(verdict.mismatch for verdict in verdicts)


def test_a_mismatch_names_the_tensor_and_its_line(compiled, verdicts, wrong_kernel, capsys):
    with compiled(declines=True):
        descend(2)
    explain.print_verdicts()
    pattern = f"MISMATCH: variable weights:0, from .*{line_of('# The update.')}, differs by"
    assert re.search(pattern, capsys.readouterr().err)


def test_what_cannot_run_twice_is_said_to_be_unchecked(compiled, verdicts, capsys):
    with compiled():
        tf.function(lambda: tf.random.uniform([3]) * 2)()
    explain.print_verdicts()
    assert "not checked: RandomUniform cannot be run twice" in capsys.readouterr().err


def test_an_error_is_raised_once_with_tensorflows_state(compiled, verdicts):
    count = tf.Variable(0)
    step = tf.function(lambda at: tf.gather([1.0, 2.0], at + 0 * count.assign_add(1)))
    with compiled():
        step(tf.constant(1))
        with pytest.raises(tf.errors.InvalidArgumentError):
            step(tf.constant(5))
    assert count.numpy() == 2


@pytest.mark.parametrize(
    ("ours", "theirs", "is_close"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], True),
        ([0.0, 1], [np.nan, 1], False),
        ([np.inf, 1], [-np.inf, 1], False),
        ([1.0], [1.0, 1.0], False),
        ([1, 2], [1, 3], False),
        (np.float32([100.001, 1e-4]), np.float32([100, 0]), True),
        ([1.0001], [1.0], False),
        ([], [], True),
    ],
)
def test_what_counts_as_a_mismatch(ours, theirs, is_close):
    assert compare(ours, theirs)[1] == is_close


def test_the_command_explains_and_verifies(stepfuse_run, tmp_path):
    (tmp_path / "script.py").write_text(
        "import tensorflow as tf\n"
        "tf.function(lambda x: x * x + 1)(tf.ones(3))\n"
        "tf.function(lambda x: tf.timestamp())(tf.ones(3))\n"
    )
    process = stepfuse_run("--always", "--explain", "--verify", "script.py")
    assert (process.returncode, process.stdout) == (0, "")
    listed = r"script.py:2: compiled .*\n +IR in (.*)\n +plan in (.*)\n +C in (.*)"
    ir, plan, source = (Path(at).read_text() for at in re.search(listed, process.stderr).groups())
    assert "MULTIPLY" in ir and "kernel [3]" in plan and source
    assert "script.py:3: declined (unsupported_op: Timestamp): this op has no" in process.stderr
    assert "verified 1 calls against TensorFlow; mismatches: 0" in process.stderr
