"""Fixtures for every test. Stepfuse is off outside `compiled()`, so plain code is the oracle."""

import contextlib
import gc
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import stepfuse
from stepfuse.diagnostics import report
from stepfuse.settings import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.pop("STEPFUSE", None)
settings.verifies_plans = True
SOURCE, STAND_IN = Path(stepfuse.__file__).parents[1], Path(__file__).parent / "stand_in"

# The arguments with which a slow test is marked `thorough`.
_LATER_SEEDS, _SECOND_KIND = ("seed", range(3, 1 << 32)), ("agree", ["resource"])
REPEATS = {
    "test_a_misused_array_raises_the_error_of_stock": _SECOND_KIND,
    "test_an_epoch_is_one_call": ("jit_compile", [False]),
    "test_random_graphs": _SECOND_KIND,
    "test_random_loop_and_its_gradient": _LATER_SEEDS,
    "test_random_nests": _SECOND_KIND,
    "test_random_pipelines": _LATER_SEEDS,
    "test_random_program": _LATER_SEEDS,
    "test_random_python": ("seed", range(2, 1 << 32)),
    "test_random_step": _LATER_SEEDS,
    "test_stateless_draws_are_xlas": ("name", ["philox", "int64", "words", "normal float64"]),
    "test_training_on_sequences_of_any_length": ("is_split", [False]),
    "test_training_through": _SECOND_KIND,
}


def pytest_addoption(parser):
    parser.addoption("--stand-in", action="store_true", help="give TensorFlow a simulated GPU")


def pytest_configure(config):
    """Strategies get a second logical CPU. TensorFlow allows that only before its first op."""
    if config.getoption("stand_in"):
        os.environ["PYTHONPATH"] = os.pathsep.join([str(STAND_IN), str(SOURCE)])
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        runpy.run_path(STAND_IN / "sitecustomize.py")
    import tensorflow as tf

    [processor] = tf.config.list_physical_devices("CPU")
    logical = tf.config.LogicalDeviceConfiguration()
    tf.config.set_logical_device_configuration(processor, [logical, logical])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_traps.py", "test_keras.py"))
    for item in items:
        name, values = REPEATS.get(item.originalname, (None, ()))
        if name and item.callspec.params[name] in values:
            item.add_marker("thorough")


def pytest_collection_finish():
    """Otherwise the collector spends a tenth of the run going over what the libraries made."""
    gc.freeze()
    gc.set_threshold(50_000)


class Observed:
    """What has happened since a `compiled()` block began."""

    def __init__(self):
        report.declined.clear()
        self._calls_before = report.counters.native_calls

    @property
    def native_calls(self):
        return report.counters.native_calls - self._calls_before

    @property
    def declined(self):
        return list(report.declined)


@pytest.fixture(scope="session", autouse=True)
def _session(tmp_path_factory):
    """Keep the user's files out of the tests, and install the hooks before anything is traced."""
    os.environ["STEPFUSE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    stepfuse.enable()
    stepfuse.disable()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache folder of the test's own."""
    monkeypatch.setenv("STEPFUSE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled():
    """`with compiled() as seen:` runs its block as under `stepfuse run --always`.

    On leaving, it asserts that something ran natively and that nothing was declined. Pass
    `native=False` or `declines=True` to waive either.
    """

    @contextlib.contextmanager
    def block(*, always=True, native=True, declines=False):
        seen = Observed()
        if sharing := sys.modules.get("stepfuse.frontends.keras.sharing"):
            sharing._shared.clear()  # An earlier test's model may be like this one's.
        settings.always = always
        stepfuse.enable()
        try:
            yield seen
        finally:
            stepfuse.disable()
            settings.always = False
        assert declines or not seen.declined
        assert not native or seen.native_calls > 0, f"nothing ran natively: {seen.declined}"

    return block


@pytest.fixture
def python(tmp_path):
    """`python(*words, **environment)` runs Python in `tmp_path`, and returns the ended process."""

    folders = [SOURCE, *[STAND_IN] * ("simulated_gpu" in sys.modules)]

    def run(*words, **environment):
        source = {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        return subprocess.run(
            [sys.executable, *map(str, words)],
            env=os.environ | source | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )

    return run


@pytest.fixture
def stepfuse_run(python, tmp_path):
    """As `python`, but through `stepfuse run`. The process gains its parsed `.report`."""

    def run(*words, **environment):
        path = tmp_path / "report.json"
        process = python("-m", "stepfuse", "run", "--report", path, *words, **environment)
        process.report = json.loads(path.read_text())
        return process

    return run


@pytest.fixture
def no_call_outs(monkeypatch):
    """As where TensorFlow hides its eager functions: an op that we lack splits its graph."""
    monkeypatch.setattr("stepfuse.backend.ops._has_call_outs", lambda: False)
