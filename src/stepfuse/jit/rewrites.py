"""Which rewrites Grappler or XLA would make in a function."""

import enum

import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.compat import private
from stepfuse.graph.dtypes import BFLOAT16
from stepfuse.graph.model import Function


class Role(enum.Enum):
    """What a traced function stands for."""

    GRAPH = enum.auto()
    EAGER_CODE = enum.auto()  # Grappler sees only the functions that it calls.
    DATASET_FUNCTION = enum.auto()  # tf.data turns constant folding off.
    GUARDED_GRAPH = enum.auto()  # The body of a tf.function, traced as eager code is.

    @property
    def is_guarded(self) -> bool:
        """Whether it has been found hot already, and its guards say which shapes may come."""
        return self in (Role.EAGER_CODE, Role.GUARDED_GRAPH)


def rewrites_in(function: Function, role: Role) -> dict[str, int]:
    """The rewrites that TensorFlow would make in the function, as options for the compiler."""
    options = tf.config.optimizer.get_experimental_options()
    is_optimized = not (function.uses_xla or options.get("disable_meta_optimizer"))
    folds = options.get("constant_folding", True) and role is not Role.DATASET_FUNCTION
    fuses = options.get("arithmetic_optimization", True)
    major, minor = private.release_of(tf)
    has_bfloat16 = any(BFLOAT16 in node.dtypes for node in function.walk())
    return {
        "onednn_bfloat16": has_bfloat16 and ops.uses_onednn_for_bfloat16(),
        "onednn_products": ops.can_call_onednn(),
        "graph_rewrites": is_optimized and role is not Role.EAGER_CODE,
        "call_rewrites": is_optimized,
        "skipped_rewrites": (0 if folds else core.FOLDING) | (0 if fuses else core.FUSING),
        "uses_xla": function.uses_xla,
        "tensorflow_release": 100 * major + minor,
    }


def chooses_implementations(role: Role) -> bool:
    options = tf.config.optimizer.get_experimental_options()
    if options.get("disable_meta_optimizer"):
        return False
    return options.get("implementation_selector", True) and role is not Role.DATASET_FUNCTION
