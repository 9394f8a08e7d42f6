"""Reads and writes a TensorList at one place or at many."""

from typing import Any, NamedTuple

import tensorflow as tf

ANY_SHAPE = -1


class Leading(NamedTuple):
    """The places from 0 up to `size`, which is how `stack` and `unstack` name them all."""

    size: Any


Places = Any  # A scalar, a vector or a Leading.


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


def are_many(places: Places) -> bool:
    return type(places) is Leading or places.shape.rank == 1


def end_of(places: Places) -> Any:
    return places.size if type(places) is Leading else tf.reduce_max(places) + 1


def read(items: Any, places: Places, dtype: Any) -> Any:
    if type(places) is Leading:
        rows = stacked(items, dtype)
        return tf.split(rows, [places.size, -1])[0]
    if places.shape.rank:
        return tf.gather(stacked(items, dtype), places)
    return tf.raw_ops.TensorListGetItem(
        input_handle=items, index=places, element_shape=ANY_SHAPE, element_dtype=dtype
    )


def write(items: Any, places: Places, values: Any) -> Any:
    if are_many(places):
        indices = tf.range(places.size) if type(places) is Leading else places
        return tf.raw_ops.TensorListScatterIntoExistingList(
            input_handle=items, tensor=values, indices=indices
        )
    return tf.raw_ops.TensorListSetItem(input_handle=items, index=places, item=values)


def add(items: Any, places: Places, values: Any) -> Any:
    """The values have just the shape of what is at the places."""
    dtype = values.dtype
    if type(places) is Leading:
        head, tail = tf.split(stacked(items, dtype), [places.size, -1])
        return of_rows(tf.concat([tf.raw_ops.AddN(inputs=[head, values]), tail], 0))
    if places.shape.rank:
        return of_rows(tf.tensor_scatter_nd_add(stacked(items, dtype), places[:, None], values))
    return write(items, places, tf.raw_ops.AddN(inputs=[read(items, places, dtype), values]))


def shape_of(places: Places) -> Any:
    return [places.size] if type(places) is Leading else tf.shape(places)


def _declared(shape: Any) -> Any:
    if shape is None or shape.rank is None:
        return ANY_SHAPE
    return tf.constant([-1 if size is None else size for size in shape.as_list()], tf.int32)
