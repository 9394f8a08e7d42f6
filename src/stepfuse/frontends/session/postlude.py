"""The ops at the end of a run that are not compiled, such as summaries.

The session runs them last, and is fed what they need.
"""

from typing import Any

from stepfuse.compat import private
from stepfuse.frontends.session.convert.copying import is_compiled
from stepfuse.frontends.session.convert.subgraph import Subgraph
from stepfuse.graph.version1 import WIRING


class Postlude:
    """`inputs` are what `ops` need from `rest`, which is the run without them."""

    def __init__(self, part: Subgraph) -> None:
        late = part.behind(op for op in part.ops if not is_compiled(op))
        is_short = 2 * len(late) <= len(part.ops)
        self.ops = late if is_short and all(_can_wait(op, late) for op in late) else set()
        read = {id(each): each for op in part.ops if op in self.ops for each in op.inputs}
        self.inputs = [
            tensor
            for tensor in read.values()
            if not (part.is_fed(tensor) or tensor.op in self.ops or _is_constant(tensor.op))
        ]
        kept = [each for each in part.fetches if getattr(each, "op", each) not in self.ops]
        self.rest = part.part(kept + [tensor.op for tensor in self.inputs])


def _can_wait(op: Any, late: set[Any]) -> bool:
    if op.op_def.is_stateful or op.type in (*WIRING, "PyFuncStateless"):
        return False
    takes_reference = any(private.is_ref_dtype(tensor.dtype) for tensor in op.inputs)
    return late.issuperset(op.control_inputs) and not takes_reference


def _is_constant(op: Any) -> bool:
    return op.type == "Const" and not op.control_inputs
