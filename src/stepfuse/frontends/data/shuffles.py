"""Has TensorFlow shuffle the numbers of the rows, as it would have shuffled the rows.

Each iterator of a shuffle takes its seeds from the dataset's generator. Ours shares that generator,
so passes of the real dataset and passes over the numbers can follow each other in any order.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.data import recipes

_POSITION_KEY = b"epoch_num_random_samples"


class SharedShuffle:
    def __init__(self, stage: tf.data.Dataset) -> None:
        """Rebuilds `stage`, which nothing has used yet, on a generator that we can reach."""
        seeds = {"seed": private.seed(stage), "seed2": private.seed2(stage)}
        reshuffles = (asked := private.reshuffle_each_iteration(stage)) is None or bool(asked)
        self.reshuffles, self._order = reshuffles, None
        generator = tf.raw_ops.AnonymousSeedGenerator(reshuffle=reshuffles, **seeds).handle
        self._options = seeds | {"seed_generator": generator}
        self._options |= {"reshuffle_each_iteration": reshuffles}
        self._buffer_size = private.buffer_size(stage)
        rebuilt = self._variant(private.input_dataset(stage), self._buffer_size, stage)
        private.set_variant_tensor_attr(stage, rebuilt)

    def numbers(self, rows: range) -> Any:
        """A dataset of these numbers, shuffled."""
        return self._shuffled(rows, self._buffer_size)

    def fixed_order(self, count: int) -> Any:
        """Of one that never reshuffles: the positions in its input of all that it gives."""
        if self._order is None:
            self._order = self.numbers(range(count)).batch(count).get_single_element().numpy()
        return self._order

    def position(self) -> Any:
        return tf.raw_ops.SerializeIterator(resource_handle=self._probe)

    def is_at(self, position: Any) -> bool:
        now, then = (tf.io.serialize_tensor(each).numpy() for each in (self.position(), position))
        return bool(now == then)

    @contextlib.contextmanager
    def rewound(self, position: Any, before: int, since: int) -> Iterator[None]:
        """In this block, the seeds that followed `position` come after `before` other pairs.

        Its caller has drawn `since` pairs from `position` on. If nobody else has drawn any, the
        generator stays where the block leaves it, for the block's iterator to go on from.
        """
        latest, checkpoint = self.position(), _Checkpoint(position)
        self._restore(checkpoint.moved(-before))
        try:
            yield
        finally:
            if _Checkpoint(latest).pairs != checkpoint.pairs + since:
                self._restore(latest)

    @contextlib.contextmanager
    def replaying(self, position: Any, goes_on: bool) -> Iterator[None]:
        """In this block the seeds are those after `position`. Unless the block's iterator
        `goes_on` to later epochs, the generator is then put back."""
        latest = self.position()
        self._restore(position)
        try:
            yield
        finally:
            if not goes_on:
                self._restore(latest)

    @functools.cached_property
    def _probe(self) -> Any:
        """Any iterator's checkpoint holds the generator's position, and this one's little else."""
        probe = private.iterator_resource(private.OwnedIterator(self._shuffled(range(1), 1)))
        position = _Checkpoint(tf.raw_ops.SerializeIterator(resource_handle=probe))
        tf.raw_ops.DeserializeIterator(resource_handle=probe, serialized=position.moved(-1))
        return probe

    def _restore(self, position: Any) -> None:
        tf.raw_ops.DeserializeIterator(resource_handle=self._probe, serialized=position)

    def _shuffled(self, rows: range, buffer_size: Any) -> Any:
        numbers = tf.data.Dataset.range(rows.start, rows.stop)
        return tf.data.experimental.from_variant(
            self._variant(numbers, buffer_size, numbers), numbers.element_spec
        )

    def _variant(self, source: Any, buffer_size: Any, like: Any) -> Any:
        given = {"input_dataset": private.variant_tensor(source), "buffer_size": buffer_size}
        arguments = given | self._options | private.common_args(like)
        return recipes.remembered(private.gen_dataset_ops.shuffle_dataset_v3, arguments, self)


class _Checkpoint:
    """An iterator's, opened to the count of the pairs of seeds that its generator has given."""

    def __init__(self, position: Any) -> None:
        whole = self._whole = private.tensor_protos.TensorProto(dtype=tf.variant.as_datatype_enum)
        whole.tensor_shape.dim.add(size=len(position))
        whole.variant_val.extend(map(_entry, tf.unstack(position)))
        [entry] = (entry for entry in whole.variant_val if _POSITION_KEY in entry.metadata)
        _, *keys = entry.metadata.split(b"@@")
        self._packed, self._at = entry.tensors[0], keys.index(_POSITION_KEY)
        self._values = tf.raw_ops.UncompressElement(
            compressed=tf.io.parse_tensor(self._packed.SerializeToString(), tf.variant),
            output_types=[tf.int64] * len(keys),
            output_shapes=[[]] * len(keys),
        )
        self.pairs = int(self._values[self._at]) // 2

    def moved(self, pairs: int) -> Any:
        self._values[self._at] = tf.constant(2 * max(self.pairs + pairs, 0), tf.int64)
        compressed = tf.raw_ops.CompressElement(components=self._values)
        self._packed.ParseFromString(tf.io.serialize_tensor(compressed).numpy())
        return tf.io.parse_tensor(self._whole.SerializeToString(), tf.variant)


def _entry(variant: Any) -> Any:
    """A serialized variant is its length as a varint, then its message."""
    content = private.tensor_protos.TensorProto.FromString(tf.io.serialize_tensor(variant).numpy())
    message = re.sub(rb"\A[\x80-\xff]*[\x00-\x7f]", b"", content.tensor_content)
    return private.tensor_protos.VariantTensorDataProto.FromString(message)
