"""Times examples/recommender.py."""

import harness

watch, example = harness.run_example("recommender")
watch.report([*example.losses, *example.scores])
