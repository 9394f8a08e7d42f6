"""Random programs against TensorFlow. STEPFUSE_TEST_PROGRAMS=first:end runs other seeds."""

import os

import pytest
from differential import Compiled
from random_programs import Generator

SEEDS = range(*map(int, os.environ.get("STEPFUSE_TEST_PROGRAMS", "0:12").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    generator = Generator(seed)
    compiled = Compiled(generator.program(), generator.inputs())
    for _ in range(4):
        compiled.check(generator.inputs(), tolerance=1e-9)
