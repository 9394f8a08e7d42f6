"""Adds one look at the stacks to the record."""

import re
import sys

from stepfuse.diagnostics.lines import Line, user_stack
from stepfuse.diagnostics.roles import Activity, Role, Roles
from stepfuse.diagnostics.sampling import Frames
from stepfuse.diagnostics.why.record import Record, Sample

# Under one of these functions, the time is a rehearsal's.
_REHEARSING = {
    "stepfuse.frontends.eager.execute.sites": ("attempt", "statement_site"),
    "stepfuse.frontends.eager.instrument.census": ("look",),
}
_TRACING = re.compile(r"\.(tracer|validation|promotion|spares|specializer|model)$")  # As in `run`.
_BESIDE_THE_LOOP = Role.STEP | Role.CALLBACKS | Role.METRIC | Role.FUNCTION | Role.LAYER
_DROPS_ITERATORS = re.compile(
    r"(trainer|training|epoch_iterator|data_adapter|traceback_utils)\.py$"
)


def charge(record: Record, frames: Frames, others: list[Frames], seconds: float) -> bool:
    """Returns whether the script is past its start-up and each function's first trace."""
    is_collecting = record.is_collecting  # The script may run on while we look.
    roles = Roles(frames)
    if record.is_asking or (record.rehearsal and _is_rehearsing(roles)):
        modules = {frames[at].f_globals.get("__name__") for at in roles.places(Role.OURS)}
        is_tracing = not record.is_asking and any(_TRACING.search(str(it)) for it in modules)
        record.rehearsal_s += seconds * is_tracing
        return False
    sample = _classify(record, roles, is_collecting)
    record.activity = sample.activity
    ours_s = min(seconds, record.reading_s - record.deducted_s)
    record.deducted_s += ours_s
    if (seconds := seconds - ours_s) > 0:
        record.samples[sample] += seconds
        _charge_traces(record, seconds)
        if sample.activity is Activity.DISPATCH and record.window_calls is not None:
            record.eager_seen_s += seconds
        if sample.activity in (Activity.INPUT, Activity.GRAPH):
            for stack in filter(None, map(user_stack, filter(_runs_for_tensorflow, others))):
                record.other_threads_s[stack[0]] += seconds
    return not _is_preparing(record)


def _is_rehearsing(roles: Roles) -> bool:
    ours = (roles.frames[at] for at in roles.places(Role.OURS))
    return any(
        it.f_code.co_name in _REHEARSING.get(it.f_globals.get("__name__", ""), ()) for it in ours
    )


def _charge_traces(record: Record, seconds: float) -> None:
    if traces := record.tracing:
        traces.uncalled_s += seconds
        if traces.count > 1:
            traces.later_s += seconds
    elif (call := record.call) and call.is_first:
        function = call.function
        if function.traces and function.is_retrace:
            function.traces.later_s += seconds


def _is_preparing(record: Record) -> bool:
    if traces := record.tracing:
        return not traces.is_repeated
    if call := record.call:
        return call.is_first and not call.function.profile.has_loop
    return record.activity in (Activity.IMPORT, Activity.MODEL, Activity.TRACING)


def _runs_for_tensorflow(frames: Frames) -> bool:
    """Whether this thread runs a generator or a `py_function`."""
    return any(frame.f_code.co_filename.endswith("script_ops.py") for frame in frames)


def _classify(record: Record, roles: Roles, is_collecting: bool) -> Sample:
    call, activity, stack = record.call, roles.activity(), user_stack(roles.frames)
    if activity is Activity.GRAPH and not call:  # As TensorFlow calls a gradient's function.
        activity = Activity.DISPATCH
    if activity is Activity.SCRIPT and stack in record.routes and not roles.library_call():
        activity = Activity.INPUT  # A `for` over a dataset is freeing its iterator.
    unseen = _freeing_role(record, roles, activity)
    if is_collecting and activity is not Activity.IMPORT:
        unseen = Role.COLLECTING
    if unseen:
        activity = Activity.INPUT if unseen == Role.FREEING else Activity.LIBRARY
    cover = record.rehearsal and record.rehearsal.cover_of(roles.frames)
    if record.rehearsal and roles.has(Role.GRADIENT):
        cover = cover or record.rehearsal.taped
    return Sample(
        stack,
        Activity.GRAPH if call else activity,
        call.function if call else None,
        record.in_keras,
        call.function.traces if call else record.tracing,
        roles.present & _KEPT_ROLES | _entered(roles) | unseen,
        sys.intern(roles.library_call()),
        _callback(roles),
        _library_loop(roles),
        cover,
    )


_KEPT_ROLES = Role.FUNCTION | Role.LAYER | Role.STEP | Role.ADAPT | Role.METRIC


def _freeing_role(record: Record, roles: Roles, activity: Activity) -> int:
    """Keras's loop stays at one instruction of its own only while an iterator is being freed."""
    innermost = roles.frames[0] if roles.frames else None
    before, record.place = record.place, (id(innermost), getattr(innermost, "f_lasti", 0))
    if not record.in_keras or record.call or before != record.place or not innermost:
        return Role.NONE
    is_own = activity in (Activity.LIBRARY, Activity.DISPATCH) and not roles.has(_BESIDE_THE_LOOP)
    return (
        Role.FREEING
        if is_own and _DROPS_ITERATORS.search(innermost.f_code.co_filename)
        else Role.NONE
    )


def _entered(roles: Roles) -> int:
    """PACKAGE, if that is what the user's innermost line has called."""
    users = roles.places(Role.USER)
    return roles.each[users[0] - 1] & Role.PACKAGE if users and users[0] else Role.NONE


def _callback(roles: Roles) -> tuple[str, Line | None] | None:
    """The method that Keras's list of callbacks has called, and the user's line inside it."""
    places = roles.places(Role.CALLBACKS)
    frames = ((at, roles.frames[at].f_code) for at in places)
    lists = [at for at, code in frames if "CallbackList" in getattr(code, "co_qualname", "")]
    if not (outer := lists[:1] or places[-1:]) or not (name := roles.callee(outer[0])):
        return None
    is_own = bool(stack := user_stack(roles.frames[: outer[0]]))
    return (name, stack[0] if is_own else None) if is_own or "on_" in name else None


def _library_loop(roles: Roles) -> tuple[str, Line] | None:
    """The call that has led to an eager `tf.while_loop`, and its line."""
    if not (loops := roles.places(Role.LOOP)) or roles.has(Role.TRACING):
        return None
    caller = next((at for at in roles.places(Role.USER) if at > loops[-1]), None)
    return None if caller is None else (roles.callee(caller), user_stack([roles.frames[caller]])[0])
