"""Makes each eager `tf.while_loop` a site, and with it `map_fn`, `scan` and `foldl`.

TensorFlow's own loop still runs. Once the site is hot, one of its iterations is a native loop that
does all the remaining ones.
"""

import ast
import contextlib
import functools
import inspect
import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import signals
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.control import arrays, whole_loops
from stepfuse.frontends.eager.control.loops import MOST_ITERATIONS
from stepfuse.frontends.eager.execute.sites import Site, caller_of
from stepfuse.frontends.eager.guards import ambient
from stepfuse.frontends.eager.instrument import census, markers
from stepfuse.frontends.eager.interpret.tracer import Need
from stepfuse.frontends.eager.packages import ledger
from stepfuse.jit import policy
from stepfuse.settings import settings

_CALL = ast.parse("finish(cond, body, values, is_bare, limit)", mode="eval").body
_NAMES = ("finish", "cond", "body", "values", "is_bare", "limit")
_GLOBALS: dict[str, Any] = {}
_HIDDEN = (__name__, census.__name__)
_CONVERTED = (int, np.ndarray, np.generic)


@dataclass
class _Account:
    """Of one loop in the source, over all its runs."""

    iterations: int = 0
    ops: int = 0
    site: Site | None = None
    changes_shape: bool = False

    @property
    def is_over(self) -> bool:
        return self.changes_shape or (self.site is not None and self.site.is_over)

    def is_hot(self, delay: int) -> bool:
        if policy.is_forced():
            return True
        is_long = self.iterations >= policy.HOT_VISITS * delay
        least = policy.OPS_TO_COMPILE if is_long else policy.HOT_OPS * delay
        return self.iterations >= policy.FEWEST_VISITS - 1 and self.ops >= least


_accounts: dict[Any, _Account] = {}


def as_site(stock: Method) -> Method:
    signature = inspect.signature(stock)

    def while_loop(*args: Any, **kwargs: Any) -> Any:
        try:
            run = _run_for(signature, args, kwargs, sys._getframe(1))
            if run is None:
                return stock(*args, **kwargs)
            with contextlib.closing(run):
                return stock(run.test, run.advance, **run.options)
        except BaseException as error:
            _hide_us(error)
            raise

    return while_loop


def _run_for(signature: Any, args: Any, kwargs: Any, frame: FrameType) -> "_Run | None":
    surroundings = ambient.current() if settings.looks_on else None
    if surroundings is None or surroundings[0]:  # A tape could not follow a native loop.
        return None
    try:
        options = signature.bind(*args, **kwargs).arguments
    except TypeError:
        return None
    cond, body = options.pop("cond"), options.pop("body")
    if not (callable(cond) and callable(body)):
        return None
    key = getattr(body, "__code__", type(body)), _place_of(frame), caller_of(frame)
    account = _accounts.setdefault(key, _Account())
    return None if account.is_over else _Run(account, cond, body, options)


def _place_of(frame: FrameType) -> Any:
    """The line outside TensorFlow that has led to the loop."""
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("tensorflow."):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class _Run:
    """One run of a loop. `test` and `advance` stand in for its condition and its body."""

    def __init__(self, account: _Account, cond: Any, body: Any, options: dict[str, Any]) -> None:
        self.options = options  # The other arguments.
        self._account, self._cond, self._body = account, cond, body
        self._delay = markers.MOST_DELAY if markers.while_loops.depth else 1
        self._count = 0  # Of the iterations so far.
        self._next_attempt = 0
        self._goes_on: bool | None = None  # As the native loop has just found.
        self._ops = census.op_count()
        self._holds_back = True  # The sites inside it wait, since it would cover more.
        markers.while_loops.depth += 1

    def close(self) -> None:
        markers.while_loops.depth -= self._holds_back
        self._holds_back = False

    @functools.cached_property
    def _most(self) -> int | None:
        most = self.options.get("maximum_iterations")
        return None if most is None else int(tf.convert_to_tensor(most))

    def test(self, *values: Any) -> Any:
        goes_on, self._goes_on = self._goes_on, None
        if goes_on is None:
            goes_on = census.run_once(self._cond, values)
        # TensorFlow counts a native loop as one iteration.
        return goes_on if self._most is None or self._count < self._most else False

    def advance(self, *values: Any) -> Any:
        account = self._account
        is_due = self._count >= self._next_attempt and not account.is_over
        if (
            is_due
            and (account.site or account.is_hot(self._delay))
            and (done := self._finish(values))
        ):
            return done[0]
        if account.is_over or self._count > policy.HOT_VISITS:
            self.close()
        # Before the body runs, since it may change a dict among them.
        shapes = _shapes(values) if self._count in (1, 2) and not account.site else None
        result = census.run_once(self._body, values)
        self._count += 1
        before, self._ops = self._ops, census.op_count()
        account.iterations, account.ops = account.iterations + 1, account.ops + self._ops - before
        if shapes is not None:
            account.changes_shape = shapes != _shapes(result)
        return result

    def _finish(self, values: tuple[Any, ...]) -> tuple[Any] | None:
        """The body's last result, if a native loop has run."""
        account = self._account
        location = caller_of(sys._getframe())
        account.site = account.site or Site([_CALL], _NAMES, lambda *_: Need.NONE, location)
        account.site.pays_at_once = True
        is_single = len(values) == 1 and not self.options.get("return_same_structure")
        left = MOST_ITERATIONS if self._most is None else self._most - self._count
        call = {
            "finish": whole_loops.finish,
            "cond": self._cond,
            "body": self._body,
            "values": values if origin.is_users(self._body) else _as_in_a_graph(values),
            "is_bare": is_single and self._most is not None,
            "limit": min(left, MOST_ITERATIONS),
        }
        # The first iteration settles the types, and the shapes in TensorArrays.
        done = account.site.attempt(_GLOBALS, call, may_trace=self._count > 0)
        if done is None:
            # An attempt takes as long as the TensorArrays are, so ever fewer are made.
            self._next_attempt = self._count + 1 + self._count // 4
            return None
        try:
            result, count, self._goes_on = done[2]
            self._count += count
            ledger.credit(count * account.ops / max(account.iterations, 1))
            return (_with_arrays(result, values),)
        finally:
            signals.resume(sys._getframe())


def _hide_us(error: BaseException) -> None:
    """Takes our frames out of the traceback."""
    kept, entry = [], error.__traceback__
    while entry:
        kept += [entry] * (entry.tb_frame.f_globals.get("__name__") not in _HIDDEN)
        entry = entry.tb_next
    for entry, following in zip(kept, [*kept[1:], None], strict=False):
        entry.tb_next = following
    error.__traceback__ = kept[0] if kept else None


def _shapes(values: Any) -> list[Any]:
    return [leaf.shape for leaf in tf.nest.flatten(values) if type(leaf) is private.EagerTensor]


def _as_in_a_graph(values: Any) -> Any:
    """A package's loop expects tensors in a graph, where eagerly it may count without them.

    A float stays Python's, which has more digits.
    """
    leaves = tf.nest.flatten(values)
    if not any(isinstance(leaf, _CONVERTED) for leaf in leaves):
        return values
    converted = [tf.constant(leaf) if isinstance(leaf, _CONVERTED) else leaf for leaf in leaves]
    return tf.nest.pack_sequence_as(values, converted)


def _with_arrays(result: Any, values: Any) -> Any:
    """Eagerly a TensorArray is written in place. The native loop gives its rows."""
    pairs = list(zip(tf.nest.flatten(result), tf.nest.flatten(values), strict=True))
    if not any(isinstance(old, tf.TensorArray) for _, old in pairs):
        return result
    leaves = [
        arrays.refilled(old, new) if isinstance(old, tf.TensorArray) else new for new, old in pairs
    ]
    return tf.nest.pack_sequence_as(result, leaves)
