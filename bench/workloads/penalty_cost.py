"""The cost of ResNet's L2 penalty: both forms in one process, an epoch of each in turn.

Run it with `stepfuse run`. Separate processes differ by more than the penalty costs.
"""

import runpy
import statistics
import sys
from pathlib import Path

import harness

ROUNDS, MOST_RATIO = 20, 1.05


def load(form):
    sys.argv[1:] = [form]
    return runpy.run_path(str(Path(__file__).with_name("regularized_resnet.py")))


def epoch_seconds(names):
    data = names["images"], names["np"].eye(10)[names["labels"]]
    options = {"batch_size": names["BATCH"], "epochs": 1, "shuffle": False}
    return harness.timed_fit(names["keras"], names["model"], *data, **options)[0][0]


penalized, plain = load("l2"), load("plain")
ratios = [epoch_seconds(penalized) / epoch_seconds(plain) for _ in range(ROUNDS)]
low, median, high = statistics.quantiles(ratios)
print(f"l2 takes {median:.3f}x the step of plain (quartiles {low:.3f} and {high:.3f}).")
sys.exit(median > MOST_RATIO)
