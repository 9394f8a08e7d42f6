"""Reads and writes a TensorList at one position or at many."""

from typing import Any, NamedTuple

import tensorflow as tf

ANY_SHAPE = -1


class Leading(NamedTuple):
    """The positions from 0 up to `size`, which is how `stack` and `unstack` name them all."""

    size: Any


Positions = Any  # A scalar, a vector or a Leading.


def reserved(length: Any, dtype: Any, shape: Any) -> Any:
    return tf.raw_ops.TensorListReserve(
        element_shape=_declared(shape), num_elements=length, element_dtype=dtype
    )


def of_rows(rows: Any, shape: Any = None) -> Any:
    return tf.raw_ops.TensorListFromTensor(tensor=rows, element_shape=_declared(shape))


def length_of(items: Any) -> Any:
    return tf.raw_ops.TensorListLength(input_handle=items)


def resized(items: Any, length: Any) -> Any:
    return tf.raw_ops.TensorListResize(input_handle=items, size=length)


def stacked(items: Any, dtype: Any) -> Any:
    return tf.raw_ops.TensorListStack(
        input_handle=items, element_shape=ANY_SHAPE, element_dtype=dtype
    )


def are_many(positions: Positions) -> bool:
    return type(positions) is Leading or positions.shape.rank == 1


def end_of(positions: Positions) -> Any:
    return positions.size if type(positions) is Leading else tf.reduce_max(positions) + 1


def read(items: Any, positions: Positions, dtype: Any) -> Any:
    if type(positions) is Leading:
        rows = stacked(items, dtype)
        return tf.split(rows, [positions.size, -1])[0]
    if positions.shape.rank:
        return tf.gather(stacked(items, dtype), positions)
    return tf.raw_ops.TensorListGetItem(
        input_handle=items, index=positions, element_shape=ANY_SHAPE, element_dtype=dtype
    )


def write(items: Any, positions: Positions, values: Any) -> Any:
    if are_many(positions):
        indices = tf.range(positions.size) if type(positions) is Leading else positions
        return tf.raw_ops.TensorListScatterIntoExistingList(
            input_handle=items, tensor=values, indices=indices
        )
    return tf.raw_ops.TensorListSetItem(input_handle=items, index=positions, item=values)


def add(items: Any, positions: Positions, values: Any) -> Any:
    """The values have just the shape of what is at the positions."""
    dtype = values.dtype
    if type(positions) is Leading:
        head, tail = tf.split(stacked(items, dtype), [positions.size, -1])
        return of_rows(tf.concat([tf.raw_ops.AddN(inputs=[head, values]), tail], 0))
    if positions.shape.rank:
        return of_rows(tf.tensor_scatter_nd_add(stacked(items, dtype), positions[:, None], values))
    return write(items, positions, tf.raw_ops.AddN(inputs=[read(items, positions, dtype), values]))


def shape_of(positions: Positions) -> Any:
    return [positions.size] if type(positions) is Leading else tf.shape(positions)


def _declared(shape: Any) -> Any:
    if shape is None or shape.rank is None:
        return ANY_SHAPE
    return tf.constant([-1 if size is None else size for size in shape.as_list()], tf.int32)
