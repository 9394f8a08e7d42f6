"""What each stage of a Dataset makes of the Pipeline before it, or None if we cannot follow."""

from dataclasses import replace
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.data import recipes
from stepfuse.frontends.data.iterator import is_dense
from stepfuse.frontends.data.slices import evaluating, sources
from stepfuse.frontends.data.slices.pipeline import Epochs, Pipeline, whole
from stepfuse.graph import model
from stepfuse.graph.dataset_loops import selection

ENDLESS = 1 << 60


def as_rows(pipeline: Pipeline) -> Pipeline:
    """Elements that come in the same order on every pass can be shuffled and batched in turn."""
    if pipeline.epochs or pipeline.cached_maps or pipeline.holds_draws:
        return pipeline
    if pipeline.shuffled and not pipeline.batch_size:
        return evaluating.in_fixed_order(pipeline)
    if pipeline.shuffled or not pipeline.batch_size:
        return pipeline
    return whole(sources.Batches(pipeline), pipeline.batch_count)


def _shuffle(pipeline: Pipeline, stage: tf.data.Dataset) -> Pipeline | None:
    if not (pipeline := as_rows(pipeline)).can_shuffle:
        return None
    pipeline = evaluating.with_draws_made(pipeline, stage)
    return replace(pipeline, shuffled=stage, reordered_maps=pipeline.map_count)


def _repeat(pipeline: Pipeline, stage: tf.data.Dataset) -> Pipeline | None:
    """Seeded draws go on from epoch to epoch, so none of their results may have been dropped."""
    count = asked = int(private.count(stage))
    if count == 1:
        return pipeline
    is_repeated = pipeline.cycle or pipeline.epochs
    if is_repeated or pipeline.holds_draws or not (count and pipeline.positions):
        return None
    pipeline = replace(pipeline, reordered_maps=max(pipeline.reordered_maps, pipeline.cut_maps))
    count = ENDLESS // pipeline.row_count if count < 0 else count
    positions = range(min(count * pipeline.row_count, ENDLESS))
    if pipeline.can_shuffle:
        return replace(pipeline, cycle=pipeline.rows, rows=positions, positions=positions)
    if (is_fused := _is_fused(pipeline, private.input_dataset(stage))) is None and asked > 0:
        return None
    ends_batches = bool(pipeline.batch_size) and pipeline.has_short_batch
    # Unless it is fused with the shuffle, a repeat begins one epoch more than it runs.
    epochs = Epochs(pipeline.positions, count, ends_batches, reach=len(positions) + (not is_fused))
    return replace(pipeline, epochs=epochs, positions=positions)


def _is_fused(pipeline: Pipeline, previous: Any) -> bool | None:
    """Whether a repeat follows the shuffle directly. None if what is between may be dropped."""
    if type(previous) is private.ShuffleDataset:
        return True
    is_map = type(previous) in (private.MapDataset, private.ParallelMapDataset)
    operations = private.map_func(previous).function.graph.get_operations() if is_map else ()
    computes = any(one.type not in ("Placeholder", "Identity", "NoOp") for one in operations)
    return False if pipeline.batch_size or computes else None


def _batch(pipeline: Pipeline, stage: tf.data.Dataset) -> Pipeline | None:
    pipeline = as_rows(pipeline) if pipeline.batch_size else pipeline
    if pipeline.batch_size or pipeline.source.is_uneven:
        return None
    size = int(private.batch_size(stage))
    if private.drop_remainder(stage) and pipeline.row_count % size:
        positions = pipeline.positions[: pipeline.row_count // size * size]
        pipeline = replace(pipeline, positions=positions, cut_maps=pipeline.map_count)
    epochs = pipeline.epochs and replace(pipeline.epochs, ahead=-(-pipeline.epochs.ahead // size))
    return replace(pipeline, batch_size=size, dtypes=private.flat_types(stage), epochs=epochs)


def _take(pipeline: Pipeline, stage: tf.data.Dataset) -> Pipeline:
    if (count := int(private.count(stage))) < 0:
        return pipeline
    if epochs := pipeline.epochs:
        epochs = replace(epochs, reach=min(epochs.reach, pipeline.rows_in(count + epochs.ahead)))
    pipeline = replace(pipeline, epochs=epochs, cut_maps=pipeline.map_count)
    return _cut(pipeline, slice(pipeline.rows_in(count)))


def _skip(pipeline: Pipeline, stage: tf.data.Dataset) -> Pipeline | None:
    """A count below zero skips everything."""
    if pipeline.epochs:
        return None
    asked = int(private.count(stage))
    count = pipeline.row_count if asked < 0 else pipeline.rows_in(asked)
    return _cut(replace(pipeline, reordered_maps=pipeline.map_count), slice(count, None))


def _cut(pipeline: Pipeline, kept: slice) -> Pipeline:
    if pipeline.shuffled or pipeline.epochs:
        return replace(pipeline, positions=pipeline.positions[kept])
    rows = pipeline.rows[: pipeline.row_count][kept]
    return replace(pipeline, rows=rows, positions=range(len(rows)))


def _map(pipeline: Pipeline, stage: tf.data.Dataset) -> Pipeline | None:
    if not is_dense(stage):
        return None
    function = private.map_func(stage).function
    pipeline = _reading_ahead(pipeline, 1)  # TensorFlow runs it in parallel, asked to or not.
    if sources.is_plain(pipeline) and (columns := _chosen_columns(pipeline, function)):
        dtypes = [column.dtype for column in columns]
        return replace(pipeline, source=sources.Slices(columns), dtypes=dtypes)
    if pipeline.batch_size:
        return replace(pipeline, batch_maps=(*pipeline.batch_maps, function))
    return replace(pipeline, row_maps=(*pipeline.row_maps, function))


def _chosen_columns(pipeline: Pipeline, function: Any) -> list[Any]:
    """If the function only picks among its arguments."""
    if function.captured_inputs:
        return []
    return [pipeline.source.tensors[at] for at in selection(model.read(function)) or ()]


def _prefetch(pipeline: Pipeline, stage: tf.data.Dataset) -> Pipeline:
    size = int(private.buffer_size(stage))
    return _reading_ahead(pipeline, 1 if size == tf.data.AUTOTUNE else size)


def _reading_ahead(pipeline: Pipeline, elements: int) -> Pipeline:
    epochs = pipeline.epochs
    return replace(pipeline, epochs=epochs and replace(epochs, ahead=max(epochs.ahead, elements)))


def _cache(pipeline: Pipeline, stage: tf.data.Dataset) -> Pipeline | None:
    """It can be left out unless it writes a file, or keeps the first of many orders."""
    if private.filename(stage).numpy() != b"" or pipeline.shuffled:
        return None
    return replace(pipeline, cached_maps=pipeline.map_count)


def _options(pipeline: Pipeline, stage: tf.data.Dataset) -> Pipeline | None:
    options = private.to_proto(private.options_attr(stage))
    return pipeline if recipes.are_harmless(options, may_reorder=True) else None


STAGES: dict[type, Any] = {
    private.BatchDataset: _batch,
    private.CacheDataset: _cache,
    private.FilterDataset: evaluating.filtered,
    private.MapDataset: _map,
    private.OptionsDataset: _options,
    private.ParallelMapDataset: _map,
    private.PrefetchDataset: _prefetch,
    private.RepeatDataset: _repeat,
    private.ShuffleDataset: _shuffle,
    private.SkipDataset: _skip,
    private.TakeDataset: _take,
}
