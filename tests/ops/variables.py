"""Assignments, and the fused updates of optimizers."""

import numpy as np
import tensorflow as tf
from differential import random
from tensorflow.python.framework import op_def_registry

from ops.table import Case, Variable, ints, positive, raw

ROWS = random(5, 7)

ASSIGNMENTS = [
    Case(
        lambda v, x: (v.value(), v.assign(x).assign_add(x).assign_sub(x * x)),
        Variable(ROWS),
        positive(5, 7),
    ),
    Case(lambda v, x: v.assign_add(x), Variable(np.int64(3)), np.int64(4)),
    Case(lambda v, x: v[1:, ::-3].assign(x), Variable(ROWS), random(4, 3)),
    Case(lambda v: (raw.VariableShape(input=v.handle), v.is_initialized()), Variable(ROWS)),
]


def update(name, **attributes):
    """An op's function and inputs. Slots and scalars get values that any optimizer accepts."""
    operands = op_def_registry.get(name).input_arg
    names = [operand.name for operand in operands]
    inputs = []
    for place, operand in enumerate(operands):
        if operand.type == tf.resource.as_datatype_enum:
            inputs.append(
                Variable(ROWS if operand.name in ("var", "mg") else positive(5, 7, seed=place) * 9)
            )
        elif operand.name in ("grad", "delta"):
            inputs.append(random(3 if "indices" in names else 5, 7, seed=1))
        elif operand.name == "indices":
            inputs.append(ints(4, 0, 2))
        else:
            inputs.append(np.float32(-0.4 if operand.name == "lr_power" else 0.07 * place))

    def apply(*values):
        handles = [getattr(value, "handle", value) for value in values]
        return getattr(raw, name)(**dict(zip(names, handles, strict=True)), **attributes)

    return apply, *inputs


_BOTH_FORMS = (
    "Momentum",
    "KerasMomentum",
    "Adagrad",
    "AdagradV2",
    "Adadelta",
    "RMSProp",
    "CenteredRMSProp",
    "Ftrl",
    "FtrlV2",
)

OPTIMIZERS = [
    *(
        Case(*update(f"ResourceApply{name}"))
        for name in ("GradientDescent", "Adam", "AdamWithAmsgrad", "AdaMax", *_BOTH_FORMS)
    ),
    *(
        Case(*update(f"ResourceApply{name}", use_nesterov=True))
        for name in ("Momentum", "KerasMomentum", "Adam")
    ),
    *(Case(*update(f"ResourceSparseApply{name}")) for name in _BOTH_FORMS),
    Case(*update("ResourceSparseApplyAdagrad", update_slots=False), bad={4: [[0, 1, 5]]}),
]


def diverged(name):
    """An update whose gradient holds NaN and infinities."""
    apply, *inputs = update(name)
    [gradient] = [x for x in inputs if not isinstance(x, Variable) and np.ndim(x) == 2]
    gradient[:2, :3] = np.nan, np.inf, -np.inf
    return lambda *values: [apply(*values) for _ in range(2)], *inputs


DIVERGED = [
    *(
        Case(*diverged(f"ResourceApply{name}"))
        for name in ("AdamWithAmsgrad", "AdaMax", "Adadelta", "Ftrl")
    ),
    *(Case(*diverged(f"ResourceSparseApply{name}")) for name in ("CenteredRMSProp", "Ftrl")),
]
