"""Whole eager programs, written as users write them."""

from pathlib import Path

import pytest

# The steps that each takes. Most have to be native.
STEPS = {"dataset": 24, "dqn": 25, "gan": 20, "pinn": 20}


@pytest.mark.parametrize("name", STEPS)
def test_program(agree, name):
    source = (Path(__file__).parent / "programs" / f"{name}.py").read_text()
    agree(source, prelude="", least=STEPS[name] // 2)
