import numpy as np
import pytest
import tensorflow as tf
from session_model import Model


@pytest.fixture(params=["resource", "reference"])
def agree(request, compiled):
    """Runs `program(model)` on both sides, and compares what it returns."""

    def check(program, optimizer=lambda: None, **options):
        def run():
            with tf.Graph().as_default():
                return program(Model(request.param == "resource", optimizer()))

        expected = run()
        with compiled(**options) as seen:
            actual = run()
        tf.nest.assert_same_structure(actual, expected)
        for ours, theirs in zip(*map(tf.nest.flatten, (actual, expected)), strict=True):
            assert type(ours) is type(theirs)
            if isinstance(theirs, np.ndarray | np.generic):
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, strict=True)
            else:
                assert ours == theirs
        return seen

    return check


@pytest.fixture
def old_control_flow():
    tf.compat.v1.disable_control_flow_v2()
    yield
    tf.compat.v1.enable_control_flow_v2()
