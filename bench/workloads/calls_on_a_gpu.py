"""Counts the calls from Python that ResNet's steps take, when they are left on the GPU."""

import collections
import runpy
import sys
from pathlib import Path

from tensorflow.python.eager import context

import stepfuse
from stepfuse.settings import settings

STEPS, EPOCHS, LEAST_STEPS_PER_CALL = 20, 4, 20
calls, call_function = collections.Counter(), context.Context.call_function


def counted(self, name, *arguments):
    calls[name] += 1
    return call_function(self, name, *arguments)


context.Context.call_function = counted
settings.device, sys.argv[1:] = "gpu", ["l2", str(STEPS)]
stepfuse.enable()
runpy.run_path(str(Path(__file__).with_name("regularized_resnet.py")))
count = sum(count for name, count in calls.items() if b"step" in name)
print(f"{STEPS * EPOCHS} steps took {count} calls.")
sys.exit(not 0 < count <= STEPS * EPOCHS / LEAST_STEPS_PER_CALL)
