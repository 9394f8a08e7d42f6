"""The ops that only TensorFlow 1 graphs have. A session's run is compiled with others for them."""

VARIABLES = {"VarHandleOp", "VariableV2"}
SWITCHES, MERGES = {"Switch", "RefSwitch"}, {"Merge", "RefMerge"}
ENTERS, EXITS = {"Enter", "RefEnter"}, {"Exit", "RefExit"}
BACK_EDGES = {"NextIteration", "RefNextIteration"}
WIRING = {*SWITCHES, *MERGES, *ENTERS, *EXITS, *BACK_EDGES, "LoopCond", "ControlTrigger"}
ARRAY_OPS = {
    *(
        f"TensorArray{verb}V3"
        for verb in ("", "Write", "Scatter", "Read", "Gather", "Concat", "Size", "Grad")
    ),
    *(f"Stack{verb}V2" for verb in ("", "Push", "Pop")),
}
_REWRITTEN = {*VARIABLES, *WIRING, *ARRAY_OPS, "NoOp", "RefIdentity"}
_RESOURCE_FORMS = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
}


def resource_form_of(op_type: str) -> str:
    """For an op that changes a reference variable, the op that does so to a resource."""
    return _RESOURCE_FORMS.get(op_type, f"Resource{op_type}")


def is_compiled(op_type: str, lowered_ops: frozenset[str]) -> bool:
    return op_type in _REWRITTEN or not lowered_ops.isdisjoint([op_type, resource_form_of(op_type)])
