"""The programs that each run a whole function, one for each kind of call."""

import contextlib
import functools
from collections.abc import Collection
from typing import Any

from stepfuse.backend import ops
from stepfuse.backend.program import Runner
from stepfuse.backend.tensors import Tensor, Tensors
from stepfuse.compat import private
from stepfuse.devices.placement import Placement, homes, uses_xla
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.diagnostics.verify import VerifiedProgram, Verifier
from stepfuse.graph import signature as signatures
from stepfuse.graph.cost import least_operations
from stepfuse.jit import policy
from stepfuse.jit.specializer import Specializer, Variant
from stepfuse.jit.streams import SeededStreams
from stepfuse.settings import settings

MOST_REMEMBERED_CALLS = 1024


class WholeGraph:
    """A call's `key` stands for its shapes. `programs` gains an entry for each key that has one.

    `dynamic_axes`, each an input's index and an axis, are dynamic from the first compile.
    """

    def __init__(
        self,
        specializer: Specializer,
        programs: dict[Any, Runner],
        dynamic_axes: Collection[tuple[int, int]],
        placement: Placement,
        verifier: Verifier | None,
        streams: SeededStreams,
    ) -> None:
        self.support, self.verifier = ops.support(), verifier
        self.decline: Declined | None = None
        self.hotness = 0.0  # In calls, of any shapes.
        self.open_axes: dict[int, list[int]] = {}  # By input: those that tracing did not know.
        self.has_steady_batches = False  # Whether nearly all calls have one size of batch.
        self.usual_extent = 1  # A guess at those that tracing did not know: the size of a batch.
        self.is_rejected = False  # It cannot run whole, and has grown hot enough to say so.
        self._specializer, self._programs, self._dynamic_axes = specializer, programs, dynamic_axes
        self.placement, self._streams = placement, streams
        self._unsupported_ops = list(self.support.unsupported_ops(specializer.function))
        self._variants: dict[Any, Variant] = {}
        self._suits_xla = False
        self._arithmetic_saving: float | None = None
        if private.eager_context().is_async():
            self.decline = Declined(Reason.ASYNCHRONOUS)

    def consider(self, key: Any, inputs: Tensors, calls: float) -> Runner | None:
        """Adds `calls` to these inputs' hotness, and compiles for them if that is profitable."""
        self.hotness += calls
        if self._streams.are_tensorflows:
            self.decline = Declined(Reason.SEEDED_RANDOM, "it began on TensorFlow")
        try:
            if not self.decline:
                self.placement.judge_roughly(inputs)
                self.placement.require_host()
            if not (self._unsupported_ops or self.decline):
                program = self._compiled(key, inputs, calls)
                if not self._unsupported_ops:
                    return program
        except Declined as decline:
            self.decline = decline.with_traceback(None)
        if not self.is_rejected and policy.is_profitable(self.hotness * self._saving(inputs)):
            self.is_rejected = True
            for unsupported in () if self.placement.on_gpu else self._unsupported_ops:
                unsupported.report()
            if self.decline and (self.placement.on_gpu or not self._unsupported_ops):
                location = self._specializer.function.location()
                report.decline(self.decline.reason, location, self.decline.detail)
        return None

    def lowered(self, inputs: Tensors) -> Variant | None:
        """What the compiler makes of such a call, however hot it is. Nothing is built."""
        if not (self._unsupported_ops or self.decline):
            with contextlib.suppress(Declined):
                self._specializer.lowered(variant := self._variant_for(inputs), force=True)
                return variant
        return None

    def start_early(self, inputs: Tensors) -> None:
        if not (ops.gpu() or settings.rehearses) and (variant := self.lowered(inputs)):
            self._specializer.start_early(variant)

    def note_false_failure(self, key: Any, is_hopeless: bool) -> None:
        """TensorFlow ran what the program refused. A variable may have changed its shape, so such
        inputs are looked at afresh next time."""
        self._programs.pop(key, None)
        if (variant := self._variants.pop(key, None)) and is_hopeless:
            self._specializer.retire(variant)
            self._forget()

    def _saving(self, inputs: Tensors) -> float:
        """Of each call, were it to be split."""
        if self._arithmetic_saving is None:
            shapes = (
                (private.shape_tuple(inputs[at]), axes) for at, axes in self.open_axes.items()
            )
            self.usual_extent = max([1, *(shape[0] for shape, axes in shapes if 0 in axes)])
            operations = least_operations(self._specializer.function.nodes, self.usual_extent)
            self._arithmetic_saving = policy.arithmetic_saving(operations)
        return self._specializer.saving + self._arithmetic_saving

    def _compiled(self, key: Any, inputs: Tensors, calls: float) -> Runner | None:
        specializer, force = self._specializer, self._streams.are_ours
        variant = self._variants.get(key) or self._variant_for(inputs)
        variant.hotness += calls
        self.placement.judge(variant.signature, inputs, lambda: specializer.lowered(variant, force))
        self.placement.require_host()
        specializer.advance(variant, 0, force)
        if variant.decline and key not in self._variants:
            # Where symbols are declined, exact extents may do.
            variant = self._variant_for(inputs, is_first_try=False)
            specializer.advance(variant, 0, force)
        if len(self._variants) >= MOST_REMEMBERED_CALLS:
            self._forget()
        self._variants[key] = variant
        if variant.binary is None:
            found = specializer.unsupported(variant) if variant.is_settled else None
            # Shapes that do not match are the fault of this call alone.
            if found and found.reason is not Reason.INVALID_SHAPE and not specializer.binary_count:
                self._unsupported_ops = [found]
                self.support.ban(found)
            return None
        self._require_xla_accepts(inputs)
        parts = variant.binary, specializer.export.used, inputs, self._constants, self._streams.key
        program = self.placement.program(*parts)
        self._programs[key] = VerifiedProgram(program, self.verifier) if self.verifier else program
        self._streams.claim()
        return self._programs[key]

    def _require_xla_accepts(self, inputs: Tensors) -> None:
        """XLA refuses some graphs that we compile. Its front end can tell without compiling."""
        function = self._specializer.function
        if self._suits_xla or not uses_xla(function):
            return
        device = max(homes(inputs), default=ops.host())  # It looks at the variables there.
        try:
            private.eager_context().get_compiler_ir(device, None, function.name, [*inputs], [])
        except ValueError as error:
            raise Declined(Reason.XLA_REFUSES, str(error).strip().partition("\n")[0]) from None
        self._suits_xla = True

    def _forget(self) -> None:
        self._variants.clear()
        self._programs.clear()

    def _variant_for(self, inputs: Tensors, is_first_try: bool = True) -> Variant:
        used = self._specializer.export.used
        tensors = [inputs[index] for index in used]
        if (exact := signatures.of_tensors(tensors, self._specializer.export.tables)) is None:
            raise Declined(Reason.UNSUPPORTED_INPUT)
        self.placement.admit(tensors)
        general = tuple(map(self._with_dynamic_axes, used, exact))
        signature = signatures.with_symbols([general])
        return self._specializer.variant_for(
            signature, self._changing_axes(signature) if is_first_try else ()
        )

    def _changing_axes(self, signature: signatures.Signature) -> list[tuple[int, int]]:
        """Those that tracing left open, unless they are just the size of a batch that may stay."""
        used = enumerate(self._specializer.export.used)
        axes = [(at, axis) for at, index in used for axis in self.open_axes.get(index, ())]
        sizes = {(axis, signature[at].extents[axis]) for at, axis in axes}
        is_batch = len(sizes) == 1 and not min(sizes)[0]
        may_stay = is_batch and (self.has_steady_batches or not self._specializer.binary_count)
        return [] if may_stay or signatures.has_symbols(signature) else axes

    def _with_dynamic_axes(self, index: int, entry: signatures.InputType) -> signatures.InputType:
        sizes = enumerate(entry.extents)
        extents = (-1 if (index, axis) in self._dynamic_axes else size for axis, size in sizes)
        return entry._replace(extents=tuple(extents))

    @functools.cached_property
    def _constants(self) -> list[Tensor]:
        return ops.constants(self._specializer.export.constants)
