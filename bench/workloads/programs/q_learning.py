"""Times examples/q_learning.py."""

import statistics

import harness

watch, example = harness.run_example("q_learning")
watch.report([*example.returns, statistics.fmean(example.losses)])
