"""Sources of batches. A feed stands where Keras's loops expect an iterator."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend.rows import Rows
from stepfuse.backend.tensors import Tensors, adopt, snapshot
from stepfuse.compat import private
from stepfuse.frontends.arguments import describe
from stepfuse.frontends.data.iterator import DirectIterator, fetch

# For each tensor of a batch: its extents, None if its rank is unknown, or a composite one's spec.
Shapes = tuple[Any, ...]
_SPECS = (tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec)


class Feed:
    """Hands out batches as flat lists of tensors."""

    full_batches_left = 0  # How many can be read straight from arrays.

    def __init__(self, structure: Any, declared_shapes: Shapes) -> None:
        self._structure = tf.nest.map_structure(
            lambda leaf: getattr(leaf, "dtype", None), structure
        )
        self.layout = repr(self._structure)
        self.declared_shapes = declared_shapes  # As the Dataset's `element_spec` has them.
        self.ready: list[Any] = []  # The result of steps that ran ahead of Keras's loop, if any.

    def take(self) -> list[Any] | None:
        """The next batch, or None at the end."""
        raise NotImplementedError

    def pause(self) -> None:
        """An epoch has ended, perhaps with batches left."""

    def shapes_of(self, batch: Tensors) -> Shapes:
        """Of the batch that was taken last."""
        return tuple([private.shape_tuple(tensor) for tensor in batch])

    def spec(self, shapes: Shapes) -> Any:
        """The structure of a batch, holding TensorSpecs of these shapes."""
        remaining = iter(shapes)
        return tf.nest.map_structure(
            lambda dtype: dtype and _spec_of(next(remaining), dtype), self._structure
        )

    def __iter__(self) -> "Feed":
        return self

    def __next__(self) -> "Feed":
        # Keras 3's `predict` fetches the batch itself, only to pass it on to its function.
        return self


class SingleBatch(Feed):
    """The arguments of a `*_on_batch` call. Raises NotPlain unless they are dense arrays."""

    def __init__(self, data: Any) -> None:
        leaves: list[Any] = []
        describe(data, leaves)
        self._batch: list[Any] | None = [snapshot(leaf) for leaf in leaves]
        tensors = iter(self._batch)
        data = tf.nest.map_structure(lambda leaf: None if leaf is None else next(tensors), data)
        super().__init__(data, tuple(tuple(leaf.shape) for leaf in leaves))

    def take(self) -> list[Any] | None:
        batch, self._batch = self._batch, None
        return batch


class DatasetFeed(Feed):
    """A tf.data iterator, read one batch at a time and never ahead: its pipeline could tell."""

    def __init__(self, iterator: Any) -> None:
        specs = tf.nest.flatten(iterator.element_spec)
        super().__init__(iterator.element_spec, tuple(map(_shape_in, specs)))
        self._is_dense = all(type(spec) is tf.TensorSpec for spec in specs)
        self._last_shapes: Shapes = ()  # Of a batch with ragged or sparse tensors.
        self._iterator = iterator
        self._dtypes = [spec.dtype.as_datatype_enum for spec in specs]
        self._unknown_shapes = [None] * len(specs)
        self._ended = False

    @staticmethod
    def accepts(iterator: Any) -> bool:
        return isinstance(iterator, tf.data.Iterator) and all(
            type(spec) in _SPECS for spec in tf.nest.flatten(iterator.element_spec)
        )

    def take(self) -> list[Any] | None:
        if type(self._iterator) is DirectIterator:
            return self._iterator.take()
        if self._ended:
            return None
        resource = private.iterator_resource(self._iterator)
        batch = (
            fetch(resource, self._dtypes, self._unknown_shapes) if self._is_dense else self._parts()
        )
        self._ended = batch is None
        return batch

    def _parts(self) -> list[Any] | None:
        if (element := next(self._iterator, None)) is None:
            return None
        tensors = tf.nest.flatten(element)
        self._last_shapes = tuple(_shape_in(tf.type_spec_from_value(each)) for each in tensors)
        return tf.nest.flatten(tensors, expand_composites=True)

    def shapes_of(self, batch: Tensors) -> Shapes:
        return self._last_shapes or super().shapes_of(batch)

    def pause(self) -> None:
        if type(self._iterator) is DirectIterator:
            self._iterator.pause()


class ArrayFeed(Feed):
    """Batches of rows of whole tensors. Each of `orders` numbers the rows for one pass.

    An order has `count` rows, or all of them.
    """

    def __init__(self, data: Any, batch_size: int, orders: Iterator[Any], count: int = 0) -> None:
        self.tensors = tf.nest.flatten(data)
        self._columns = [*map(Rows, self.tensors)]
        self.full_shapes = tuple((batch_size, *shape[1:]) for shape in self.shapes_of(self.tensors))
        self.full_batches, rest = divmod(count or len(self.tensors[0]), batch_size)
        varying = tuple((None, *shape[1:]) for shape in self.full_shapes)
        super().__init__(data, varying if rest else self.full_shapes)
        self._batch_size = batch_size
        self._orders = orders
        self._order: Any = ()
        self._is_in_order = False
        self._table: Any = None
        self.position = 0  # In batches, within this pass.

    def in_orders(self, orders: Iterator[Any]) -> "ArrayFeed":
        """A copy of this feed, which is unread. Making a feed anew would slow a short epoch."""
        unread = copy.copy(self)
        unread._orders, unread.ready = orders, []
        return unread

    @property
    def full_batches_left(self) -> int:  # type: ignore[override]
        return max(self.full_batches - self.position, 0) if self._has_batch() else 0

    def table(self) -> Any:
        """The row numbers of this pass's full batches, one batch to a row."""
        if self._table is None:
            rows = self._order[: self.full_batches * self._batch_size]
            self._table = adopt(rows.reshape(-1, self._batch_size))
        return self._table

    def take(self, may_share: bool = False) -> list[Any] | None:
        """With `may_share`, adjacent rows are not copied. Nothing may then write to the batch."""
        if not self._has_batch():
            return None
        first = self.position * self._batch_size
        rows = self._order[first : first + self._batch_size]
        self.position += 1
        if may_share and self._is_in_order:
            return [column.share(first, len(rows)) for column in self._columns]
        return [column.take(rows) for column in self._columns]

    def _has_batch(self) -> bool:
        if self.position * self._batch_size >= len(self._order):
            self._order, self._table, self.position = next(self._orders, ()), None, 0
            self._is_in_order = np.array_equal(self._order, np.arange(len(self._order)))
        return len(self._order) > 0


def _spec_of(shape: Any, dtype: tf.DType) -> tf.TypeSpec:
    return shape if isinstance(shape, tf.TypeSpec) else tf.TensorSpec(shape, dtype)


def _shape_in(spec: tf.TypeSpec) -> Any:
    if type(spec) is not tf.TensorSpec:
        return spec
    return None if spec.shape.rank is None else tuple(spec.shape)


def has_plain_targets(spec: Any, outputs: Any) -> bool:
    """Whether a batch is dense with one tensor of targets, and rows of both have known shapes."""
    is_dense = all(type(leaf) is tf.TensorSpec for leaf in tf.nest.flatten(spec))
    if not (
        is_dense and type(spec) is tuple and len(spec) in (2, 3) and type(spec[1]) is tf.TensorSpec
    ):
        return False
    shapes = tf.TensorShape(outputs.shape), spec[1].shape
    return all(it.rank is not None and it[1:].is_fully_defined() for it in shapes)
