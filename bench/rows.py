"""The benchmark's rows: each workload, its peers and its targets."""

import linecache
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BENCH = Path(__file__).parent
WORKLOADS = BENCH / "workloads"
Finding = dict[str, Any]  # As `stepfuse why --json` writes it.
PEERS = {"xla": "XLA", "steps": "100 steps per execution", "jax": "JAX", "torch": "PyTorch"}
NEEDS_TENSORFLOW = re.compile(r"GradientTape|tf\.function|tf_keras|TF_USE_LEGACY_KERAS")
PROGRAM_TOLERANCE = 0.005
PROGRAMS_TARGETS = {"cold": 4, "warm": 6}  # Geometric means, counting everything but imports.
# Under stepfuse, the first row's step takes at most this multiple of the second's.
RELATIVE_TARGETS = [("regularized_resnet l2", "regularized_resnet plain", 1.05)]
RELATIVE_PAIRS = 9  # Many, since single pairs differ by far more than such a bound.
MOST_SLOWDOWN = 1.25  # Of a whole run under `stepfuse why`.
# Scripts that hold targets of their own, and what goes between `python` and each.
CHECKS = {
    WORKLOADS / "penalty_cost.py": ["-m", "stepfuse", "run"],
    BENCH / "beside_a_gpu.py": [],
    BENCH / "idle_cost.py": [],
    BENCH / "growth.py": [],
}


@dataclass(frozen=True)
class Diagnosis:
    """What `stepfuse why` should find."""

    kind: str
    source: str  # A pattern for the line at fault.
    is_first: bool = True
    fix: tuple[str, str] | None = None  # The advice applied: a text, and what replaces it.

    def among(self, findings: list[Finding]) -> Finding | None:
        for finding in findings[: 1 if self.is_first else None]:
            source = linecache.getline(finding["file"], finding["line"])
            if finding["kind"] == self.kind and re.search(self.source, source):
                return finding
        return None

    def edit_for(self, finding: Finding) -> tuple[str, str]:
        assert self.fix
        old, new = self.fix
        advised_batch = re.findall(r"batch size from [\d,]+ to ([\d,]*\d)", finding["advice"])
        return old, new.format(*(size.replace(",", "") for size in advised_batch))


@dataclass(frozen=True)
class Row:
    name: str  # The script, without its suffix, and its arguments.
    target: float  # The least speed-up over stock.
    tolerance: float = 1e-3  # Relative, on the values.
    memory: float | None = 1.1  # The most peak memory, as a multiple of stock's.
    compile_s: dict[str, float] = field(default_factory=dict)  # The most, "cold" and "warm".
    remedies: tuple[str, ...] = ()  # Forms of tuned_tensorflow.py.
    rewrites: dict[str, str] = field(default_factory=dict)  # Functions of rewrites.py, by library.
    peer_targets: dict[str, float] = field(default_factory=dict)
    patience: float = 1.5  # A peer with no target is stopped at this multiple of stock's time.

    @property
    def is_program(self) -> bool:
        return self.name.startswith("programs/")

    @property
    def pairs(self) -> int:
        """Its targets are medians over this many."""
        return 5 if self.is_program else 3

    @property
    def has_warm_target(self) -> bool:
        return self.is_program or "warm" in self.compile_s

    @property
    def diagnosis(self) -> Diagnosis | None:
        return DIAGNOSES.get(self.name)

    def command(self) -> list[str]:
        return command_of(self.name)

    def peers(self) -> dict[str, list[str]]:
        tuned, rewrites = str(WORKLOADS / "tuned_tensorflow.py"), str(WORKLOADS / "rewrites.py")
        commands = {remedy: [tuned, remedy, *self.command()] for remedy in self.remedies}
        return commands | {library: [rewrites, name] for library, name in self.rewrites.items()}


@dataclass(frozen=True, kw_only=True)
class Program(Row):
    """A whole program that times its epochs, from any folder."""

    script: Path
    target: float = 1
    patience: float = 3

    def command(self) -> list[str]:
        return [str(self.script)]

    def peers(self) -> dict[str, list[str]]:
        """Keras on JAX, unless the script's text rules it out."""
        text = self.script.read_text(errors="replace")
        may_run = "keras" in text and not NEEDS_TENSORFLOW.search(text)
        return {"jax": [str(WORKLOADS / "on_jax.py"), *self.command()]} if may_run else {}


def command_of(name: str) -> list[str]:
    script, *arguments = name.split()
    return [str(WORKLOADS / f"{script}.py"), *arguments]


def _both(name: str) -> dict[str, str]:
    return {"jax": f"{name}_jax", "torch": f"{name}_torch"}


_XLA, _BOTH = ("xla",), ("xla", "steps")
_BRANCHING: dict[str, Any] = {"remedies": _BOTH, "rewrites": {"jax": "branching_layer_jax"}}
_RESNET: dict[str, Any] = {
    "tolerance": 0.005,
    "memory": 1.0,
    "compile_s": {"cold": 4, "warm": 4},
    "remedies": _XLA,
}

ROWS = [
    Row(
        "small_batch exact",
        10,
        compile_s={"cold": 1, "warm": 0.05},
        remedies=_BOTH,
        rewrites=_both("small_batch"),
        peer_targets={"jax": 1},
    ),
    Row("small_batch dropout", 10, remedies=_BOTH),
    Row("small_batch_keras2 exact", 8),
    Row("small_batch_keras2 dropout", 8),
    Row("two_workers", 1),
    Row("eager_fit function", 8, remedies=_XLA, rewrites=_both("eager_fit")),
    Row("eager_fit eager", 50, memory=None, rewrites=_both("eager_fit")),
    Row("eager_fit session", 2.5, memory=None),
    Row("eager_inline", 50, memory=None),
    Row("branching_layer where", 15, **_BRANCHING),
    Row("branching_layer loop", 35, **_BRANCHING),
    Row("branching_layer map_fn", 90, **_BRANCHING),
    Row("looped_augmentation layer", 70, remedies=_XLA),
    Row("looped_augmentation map_fn", 70, remedies=_XLA),
    Row("looped_augmentation pipeline", 50),
    Row("looped_augmentation random", 50, tolerance=0.2),
    Row("looped_augmentation none", 2, remedies=_XLA, rewrites={"torch": "lstm_torch"}),
    Row("per_call predict", 500, memory=None),
    Row("per_call call", 25, memory=None),
    Row("per_call train_on_batch", 12, memory=None),
    Row("per_call tape", 30, memory=None),
    Row(
        "regularized_resnet l2",
        2,
        rewrites={"torch": "regularized_resnet_torch"},
        peer_targets={"torch": 1.8},
        **_RESNET,
    ),
    Row("regularized_resnet plain", 2, **_RESNET),
    Row("small_convnet", 3, tolerance=0.005, memory=None),
    *(Row(f"large_models {form}", 1, 0.005, None) for form in ("resnet", "mobilenet", "dense")),
    *(
        Row(f"programs/{path.stem}", 1, PROGRAM_TOLERANCE, memory=None)
        for path in sorted(WORKLOADS.glob("programs/*.py"))
    ),
]

DIAGNOSES = {
    "looped_augmentation layer": Diagnosis("graph_loop", "tf.while_loop"),
    "branching_layer loop": Diagnosis("branch", "if row", fix=("sys.argv[1]", "'where'")),
    "eager_inline": Diagnosis("eager", "tape|adam|loss|clip"),
    "eager_fit eager": Diagnosis("eager", "tape|adam|tf", fix=("sys.argv[1]", "'function'")),
    "small_batch exact": Diagnosis(
        "small_step", "batch_size", fix=("batch_size=32", "batch_size={}")
    ),
    "per_call predict": Diagnosis(
        "per_call",
        "model.predict",
        fix=(
            "lambda x: model.predict(x[:1], verbose=0)",
            "lambda x, call=tf.function(model): call(x[:1]).numpy()",
        ),
    ),
    "regularized_resnet plain": Diagnosis("compute_bound", "Conv2D"),
    "regularized_resnet l2": Diagnosis("regularizer", "regularizer", is_first=False),
}
