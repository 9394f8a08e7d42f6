"""Random programs against TensorFlow. STEPFUSE_TEST_SEEDS=first:end runs other seeds."""

import os

import pytest
import random_graphs
import random_programs
from differential import Compiled

SEEDS = range(*map(int, os.environ.get("STEPFUSE_TEST_SEEDS", "0:10").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [random_programs, random_graphs], ids=["nested", "straight"])
def test_random_program(kind, seed):
    generator = kind.Generator(seed)
    compiled = Compiled(generator.program(), generator.inputs())
    for _ in range(4):
        compiled.check(generator.inputs(), tolerance=1e-9)
