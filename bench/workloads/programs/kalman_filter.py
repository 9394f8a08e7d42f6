"""Times examples/kalman_filter.py."""

import harness

watch, example = harness.run_example("kalman_filter")
watch.report([example.surprises[0], example.surprises[-1], *example.blur])
