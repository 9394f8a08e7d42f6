"""These tests need a GPU. `pytest --stand-in` gives them a simulated one."""

import contextlib
import sys

import pytest
import tensorflow as tf
from eager.conftest import agree  # noqa: F401

from stepfuse.backend import ops
from stepfuse.devices import calibration, eager_ops
from stepfuse.diagnostics import explain
from stepfuse.settings import settings


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    """Its name. Devices are chosen as they would be beside an H200."""
    if not ops.gpu():
        pytest.skip("needs a GPU, or --stand-in")
    tf.config.experimental.enable_tensor_float_32_execution(False)
    monkeypatch.setattr(calibration, "figures", calibration.Figures)
    monkeypatch.setattr(settings, "explain", True)
    monkeypatch.setattr(explain, "placements", {})
    monkeypatch.setattr(eager_ops.thread, "ops_left", 0)
    return ops.gpu()


@pytest.fixture
def stand_in():
    return sys.modules.get("simulated_gpu") or pytest.skip("needs --stand-in")


@pytest.fixture
def transfers():
    """`with transfers(n):` asserts that its block makes so many, where they can be counted."""

    @contextlib.contextmanager
    def block(count):
        counter = getattr(sys.modules.get("simulated_gpu"), "transfers", None)
        before = None if counter is None else counter.value
        yield
        assert counter is None or counter.value - before == count

    return block
