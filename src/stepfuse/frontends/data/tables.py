"""Tells the lookup tables that never change from those that may."""

from typing import Any

import tensorflow as tf

from stepfuse.compat.patches import Method


def marking_static(stock: Method) -> Method:
    def create_resource(table: Any) -> Any:
        handle = stock(table)
        handle._stepfuse_is_static = True
        return handle

    return create_resource


def captures_only_constants(concrete: Any) -> bool:
    """Whether what the function captures is the same, whenever it runs."""
    handles = (each for each in concrete.captured_inputs if each.dtype in (tf.resource, tf.variant))
    return all(hasattr(handle, "_stepfuse_is_static") for handle in handles)
