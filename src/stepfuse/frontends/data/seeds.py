"""Makes each `shuffle` that we may come to iterate share its seeds with us."""

from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.diagnostics import report
from stepfuse.frontends.activity import is_taking_notes
from stepfuse.frontends.data import recipes, slices
from stepfuse.frontends.data.generators import pipeline
from stepfuse.frontends.data.shuffles import SharedShuffle


def sharing(stock: Method) -> Method:
    def initialize(self: tf.data.Dataset, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        with report.catching_faults():
            if is_taking_notes() and _may_iterate(private.input_dataset(self)):
                self._stepfuse_shuffle = SharedShuffle(self)

    return initialize


def _may_iterate(rows: tf.data.Dataset) -> bool:
    is_replayable = recipes.is_replayable(private.variant_tensor(rows))
    return is_replayable or slices.can_shuffle(rows) or pipeline.can_shuffle(rows)
