"""Every reason for which code is left to TensorFlow, with what it means to the user."""

import enum


class Reason(enum.Enum):
    """The report gives a reason's name in lower case. The first group is core/ir/decline.h's."""

    UNSUPPORTED_OP = "this op has no native form"
    UNSUPPORTED_DTYPE = "this op has no native form for its dtype"
    UNSUPPORTED_ATTRIBUTE = "this op has no native form with one of its options"
    UNSUPPORTED_VALUE = "this op has no native form for one of its operands"
    OPERAND_NOT_CONSTANT = "an operand such as an axis is known only at run time"
    INVALID_SHAPE = "the operands' shapes do not suit this op"
    RANK_TOO_HIGH = "a tensor has over 12 axes"
    CHANGING_STRUCTURE = "a value changes its rank or kind in a loop or a branch"
    NESTED_TOO_DEEPLY = "loops, branches or calls are nested too deeply"
    OVER_BUDGET = "the function has not run often enough to be worth analyzing"
    TOO_LARGE = "the graph is too large to compile"
    XLA_RANDOM = "a `jit_compile` function makes a kind of random draw that only XLA can"
    MALFORMED_GRAPH = "the compiler cannot read the graph, which is a fault in stepfuse"
    INTERNAL_ERROR = "stepfuse has a fault, so TensorFlow runs the code"

    C_COMPILER = "there is no C compiler, or it failed"
    TENSORFLOW_VERSION = "this version of TensorFlow cannot be used"
    MISSING_NAME = "this version of TensorFlow or Keras lacks something that stepfuse uses"
    ASYNCHRONOUS = "TensorFlow was told to run eager ops asynchronously"
    DEVICE = "an op or an input is not on this process's CPU"
    SEVERAL_DEVICES = "the function has work for several devices"
    PLACED_ON_GPU = "the function was placed on the GPU"
    DISTRIBUTION_STRATEGY = "Keras keeps its own loop under a distribution strategy"
    UNSUPPORTED_INPUT = "an input is neither a tensor nor a variable of known rank"
    SEEDED_RANDOM = "only TensorFlow can go on with this seeded random stream"
    IMPLEMENTATION_CHOICE = "Grappler may call another function than the one that is named"
    XLA_REFUSES = "XLA raises an error for this `jit_compile` function, or may do"
    RECOMPILE_LIMIT = "the function has been called with too many different shapes"
    MOSTLY_CALL_OUTS = "too many of its ops have no native form for compiling to save time"
    FAILED_NATIVELY = "the native program keeps failing, and TensorFlow has to replay its calls"
    SESSION = "this `Session.run` cannot be moved out of its session"

    PYTHON_STATEMENT = "this statement has to run as Python"
    NOT_HOT = "no statement, loop or call here has run often enough to repay a trace"
    NO_SOURCE = "the source of a function that this code calls cannot be found"
    UNSTABLE_GUARDS = "what this code reads keeps changing"
    EAGER_RANDOM = "this random draw has to be made by eager code"
    EAGER_STATE = "this op keeps state outside variables"
    EAGER_TAPE = "a gradient tape that is open around this code cannot follow it natively"


class Declined(Exception):
    """A graph is left to TensorFlow. `origin` numbers the node at fault, or is -1."""

    def __init__(self, reason: Reason, detail: str = "", origin: int = -1) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail, self.origin = reason, detail, origin
