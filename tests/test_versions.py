"""What depends on the release of TensorFlow or Keras. `make test-matrix` runs it on several."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import stepfuse
from stepfuse.compat.private import release_of
from stepfuse.startup.versions import NEWEST_TESTED

X = np.random.default_rng(0).normal(size=(48, 3)).astype("float32")
Y = (X[:, :1] > 0).astype("float32")
CLAIMING = """
import importlib.abc, importlib.util, sys
class Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != {module!r}:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        load = spec.loader.exec_module
        def exec_module(module):
            load(module)
            {change}
        spec.loader.exec_module = exec_module
        return spec
sys.meta_path.insert(0, Finder())
"""
TRAINING = """
import keras, numpy as np, tensorflow as tf
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="ones")])
model.compile("sgd", "mse")
rows = np.ones((8, 3))
print(round(model.fit(rows, rows[:, 0], 2, verbose=0).history["loss"][0], 3))
"""
NEWER = "module.__version__ = '2.99.0'"


def model_with_metrics():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy", metrics=["accuracy"], jit_compile=False)
    return model


@pytest.fixture
def altered(stepfuse_run, tmp_path):
    """Runs a training, in whose processes `change` is made to a `module` as it is imported."""

    def run(module, change):
        (tmp_path / "altered").mkdir(exist_ok=True)
        source = CLAIMING.format(module=module, change=change)
        (tmp_path / "altered/sitecustomize.py").write_text(source)
        (tmp_path / "train.py").write_text(TRAINING)
        path = f"{tmp_path / 'altered'}:{Path(stepfuse.__file__).parents[1]}"
        ended = stepfuse_run("--always", "train.py", PYTHONPATH=path)
        assert (ended.returncode, ended.stdout) == (0, "3.169\n"), ended.stderr
        return ended.report["native_calls"], re.findall("^stepfuse: .*", ended.stderr, re.M)

    return run


def test_batches_and_evaluations_keep_their_metrics_as_this_keras_does(compiled):
    def results():
        model, seen = model_with_metrics(), []
        for at in range(0, 48, 8):
            seen += model.train_on_batch(X[at : at + 8], Y[at : at + 8])
            seen += model.test_on_batch(X[at : at + 4], Y[at : at + 4]) if at > 20 else []
        for count in (48, 16, 8, 8):
            seen += model.evaluate(X[:count], Y[:count], 8, verbose=0)
        return seen

    expected = results()
    with compiled():
        found = results()
    assert [*map(type, found)] == [*map(type, expected)]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_the_progress_bar_ends_on_stocks_figures(compiled, capsys):
    def last_loss():
        model_with_metrics().fit(X, Y, 2, shuffle=False, verbose=1)
        return float(re.findall(r"loss: ([\d.]+)", capsys.readouterr().out)[-1])

    expected = last_loss()
    with compiled():
        assert last_loss() == pytest.approx(expected, abs=2e-4)


def test_a_keras_that_lacks_a_name_still_trains(altered):
    calls, messages = altered("keras", "del module.callbacks.CallbackList")
    assert calls > 0 and len(messages) <= 1


@pytest.mark.skipif(release_of(tf) < NEWEST_TESTED, reason="an older one cannot pass as newer")
def test_a_newer_tensorflow_is_used_once_it_passes_the_self_test(altered, empty_cache):
    calls, messages = altered("tensorflow", NEWER)
    assert calls > 0 and not messages


def test_a_crash_in_the_self_test_is_one_line(altered, empty_cache):
    crash = "'stepfuse.self_test' in sys.orig_argv and __import__('os').abort()"
    calls, messages = altered("tensorflow", f"{NEWER}; {crash}")
    assert not calls
    assert len(messages) == 1 and "crashed" in messages[0]
