"""One iterator's way through the rows: the numbers of each batch, and the seeds that they took."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stepfuse.frontends.data.shuffles import SharedShuffle
from stepfuse.frontends.data.slices.pipeline import Epochs, Pipeline


class Pass:
    """`start` gives the numbers in parts. Each is within one epoch, or if there are none, is of
    whole batches. A shuffle takes an epoch's seeds when its first part is asked for."""

    def __init__(
        self, pipeline: Pipeline, shuffle: SharedShuffle | None, start: Callable[[], Iterator[Any]]
    ) -> None:
        self._shuffle = shuffle
        # By epoch, from the one that the next row is in: the generator's position before it drew.
        self._seeds = {0: shuffle and shuffle.position()}
        parts, size = map(pipeline.source_row, start()), pipeline.batch_size or 1
        if pipeline.epochs:
            self.batches = _in_epochs(pipeline, pipeline.epochs, parts, self._seeds, shuffle)
        else:
            self.batches = (
                part[at : at + size] for part in parts for at in range(0, len(part), size)
            )

    def replaying(self) -> contextlib.AbstractContextManager[None]:
        """A real iterator that is made in this block, and read as far, has the same order."""
        if self._shuffle is None:
            return contextlib.nullcontext()
        epoch = min(self._seeds)
        return self._shuffle.rewound(self._seeds[epoch], before=epoch, since=len(self._seeds))


def _in_epochs(
    pipeline: Pipeline,
    epochs: Epochs,
    parts: Iterator[Any],
    seeds: dict[int, Any],
    shuffle: SharedShuffle | None,
) -> Iterator[Any]:
    """Begins an epoch when stock's prefetching would, as later iterators get the next seeds."""
    waiting, fetched, given = np.empty(0, np.int64), 0, 0
    for batches in range(1, pipeline.batch_count + 1):
        wanted = min(pipeline.rows_in(batches + max(epochs.ahead, 1)), epochs.reach)
        while fetched < wanted:
            epoch, within = divmod(fetched, len(epochs.positions))
            if epoch and not within:
                seeds[epoch] = shuffle and shuffle.position()
            part = next(parts, waiting[:0])
            waiting, fetched = np.concatenate([waiting, part]), fetched + max(len(part), 1)
        count = min(pipeline.rows_in(batches), pipeline.row_count) - given
        rows, waiting, given = waiting[:count], waiting[count:], given + count
        while min(seeds) < min(given // len(epochs.positions), max(seeds)):
            del seeds[min(seeds)]
        yield rows
