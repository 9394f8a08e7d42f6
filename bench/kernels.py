"""Times the prebuilt products beside oneDNN and OpenBLAS, as a share of the machine's FMA peak.

oneDNN is reached through TensorFlow's own kernels and OpenBLAS through NumPy, so their times
include a call from Python, which is most of the time of the smallest shapes. A convolution's
operations leave out the taps that fall on padding. Every result of ours is checked against
TensorFlow's, unless --quick leaves the peers out.
"""

import argparse
import ctypes
import dataclasses
import math
import os
import subprocess
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PARTS = ["convolution", "convolution_input_gradient", "convolution_filter_gradient"]


def aligned(*shape):
    """Random float32s that start on a cache line, as TensorFlow's tensors do."""
    import numpy as np

    size = math.prod(shape)
    storage = np.random.default_rng(size).standard_normal(size + 16, np.float32)
    start = -storage.ctypes.data % 64 // 4
    return storage[start : start + size].reshape(shape)


@dataclasses.dataclass(frozen=True)
class Matmul:
    rows: int
    depth: int
    columns: int
    transposed: str = ""  # the operands, of "a" and "b", that are stored transposed
    updates: bool = False
    routine = "matmul"

    def __str__(self):
        a, b = ("T" * (name in self.transposed) for name in "ab")
        update = ", updating" * self.updates
        return f"matmul {self.rows}x{self.depth}{a} by {self.depth}x{self.columns}{b}{update}"

    def operations(self):
        return 2 * self.rows * self.depth * self.columns

    def tensors(self):
        a, b = (
            aligned(*shape[::-1]).T if name in self.transposed else aligned(*shape)
            for name, shape in [("a", (self.rows, self.depth)), ("b", (self.depth, self.columns))]
        )
        return a, b, aligned(self.rows, self.columns)

    def arguments(self, a, b, result):
        a, b = ([x.ctypes.data, 0, x.strides[0] // 4, x.strides[1] // 4] for x in (a, b))
        return [1, self.rows, self.columns, self.depth, *a, *b, result.ctypes.data]

    def stored(self, a, b):
        return [x.T if name in self.transposed else x for name, x in zip("ab", (a, b))]

    def in_tensorflow(self, tf, a, b):
        return tf.matmul(a, b, "a" in self.transposed, "b" in self.transposed)


@dataclasses.dataclass(frozen=True)
class Convolution:
    batch: int
    size: int
    channels: int
    filters: int
    taps: int
    stride: int
    padding: int
    routine: str = PARTS[0]
    updates = False

    def __str__(self):
        part = ["forward", "input gradient", "filter gradient"][PARTS.index(self.routine)]
        images = f"{self.batch}x{self.size}x{self.size}x{self.channels}"
        return f"{self.taps}x{self.taps}/{self.stride} {images} to {self.filters}, {part}"

    @property
    def output(self):
        return (self.size + 2 * self.padding - self.taps) // self.stride + 1

    @property
    def shapes(self):
        return [
            (self.batch, self.size, self.size, self.channels),
            (self.taps, self.taps, self.channels, self.filters),
            (self.batch, self.output, self.output, self.filters),
        ]

    def operations(self):
        starts = [position * self.stride - self.padding for position in range(self.output)]
        inside = sum(0 <= start + tap < self.size for start in starts for tap in range(self.taps))
        return 2 * self.batch * inside**2 * self.channels * self.filters

    def tensors(self):
        order = [(0, 1, 2), (2, 1, 0), (0, 2, 1)][PARTS.index(self.routine)]
        return [aligned(*self.shapes[index]) for index in order]

    def arguments(self, *tensors):
        axis = [self.size, self.output, self.taps, self.stride, 1, self.padding]
        pointers = [tensor.ctypes.data for tensor in tensors]
        return [self.batch, self.channels, self.filters, 1, *axis, *axis, *pointers]

    def stored(self, a, b):
        return [a, b]

    def in_tensorflow(self, tf, a, b):
        window = [1, self.stride, self.stride, 1], "SAME" if self.padding else "VALID"
        if self.routine == PARTS[0]:
            return tf.nn.conv2d(a, b, *window)
        if self.routine == PARTS[1]:
            return tf.compat.v1.nn.conv2d_backprop_input(self.shapes[0], b, a, *window)
        return tf.compat.v1.nn.conv2d_backprop_filter(a, self.shapes[1], b, *window)


def resnet_layers(batch, size):
    """ResNet-50's convolutions, as regularized_resnet.py builds them."""
    yield Convolution(batch, size + 6, 3, 64, 7, 2, 0)
    size, channels = (size // 2 - 3) // 2 + 1, 64
    for width, depth, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        yield Convolution(batch, size, channels, 4 * width, 1, first_stride, 0)
        for stride in [first_stride] + [1] * (depth - 1):
            yield Convolution(batch, size, channels, width, 1, stride, 0)
            size, channels = (size - 1) // stride + 1, 4 * width
            yield Convolution(batch, size, width, width, 3, 1, 1)
            yield Convolution(batch, size, width, channels, 1, 1, 0)


def training_step(layers):
    """How often a step runs each product. Nothing needs the gradient of the images."""
    return Counter(
        dataclasses.replace(layer, routine=part)
        for index, layer in enumerate(layers)
        for part in PARTS
        if index or part != PARTS[1]
    )


SMALL = [
    Matmul(1, 45, 45),
    Matmul(1, 45, 45, "b"),
    Matmul(64, 45, 45),
    Matmul(45, 64, 45, "a"),
    Matmul(32, 784, 128),
    Matmul(784, 32, 128, "a"),
    Matmul(784, 32, 128, "a", updates=True),
    Matmul(32, 128, 10),
    Matmul(128, 32, 10, "a"),
    Matmul(32, 10, 128, "b"),
    Matmul(128, 6, 256),
    Matmul(128, 64, 256),
    Matmul(128, 256, 64, "b"),
    Matmul(64, 128, 256, "a"),
    Matmul(64, 128, 256, "a", updates=True),
    Matmul(256, 256, 1),
]
WIDE = [
    Matmul(1, 4096, 4096),
    Matmul(64, 4096, 4096),
    Matmul(64, 4096, 4096, "b"),
    Matmul(4096, 64, 4096, "a"),
]
# A wide layer's three products, at large batches.
LARGE = [
    case
    for batch in (512, 2048, 4096)
    for case in (
        Matmul(batch, 4096, 4096),
        Matmul(batch, 4096, 4096, "b"),
        Matmul(4096, batch, 4096, "a"),
    )
]
# Too few channels or filters to fill a vector, as in a network's first and last layers.
NARROW = [
    Convolution(32, 28, 1, 32, 3, 1, 1),
    Convolution(32, 28, 32, 1, 3, 1, 1),
    Convolution(16, 64, 3, 64, 3, 1, 1),
    Convolution(16, 64, 64, 3, 3, 1, 1),
    Convolution(32, 28, 6, 6, 5, 1, 2),
]
SUITES = {
    "narrow": Counter(dataclasses.replace(each, routine=part) for each in NARROW for part in PARTS),
    "small": Counter(SMALL),
    "square": Counter(Matmul(*[2**power] * 3) for power in range(6, 13)),
    "wide": Counter(WIDE),
    "large": Counter(LARGE),
    "resnet": training_step(resnet_layers(64, 32)),
    "resnet224": training_step(resnet_layers(1, 224)),
}


def timed(repeat, count):
    start = time.perf_counter()
    repeat(count)
    return (time.perf_counter() - start) / (count * getattr(repeat, "copies", 1))


def count_for(repeat, seconds):
    """How many calls take about a tenth of `seconds`, once warm."""
    count = 1
    timed(repeat, count)
    while timed(repeat, count) * count * getattr(repeat, "copies", 1) < seconds / 10:
        count *= 2
    return count


def best_times(contenders, options):
    """Each one's least seconds for a call. They take turns, since a machine's speed drifts."""
    counts = {repeat: count_for(repeat, options.seconds) for repeat in contenders if repeat}
    rounds = [
        [repeat and timed(repeat, counts[repeat]) for repeat in contenders]
        for _ in range(options.rounds)
    ]
    return [times[0] and min(times) for times in zip(*rounds)]


def load_routines():
    subprocess.run(["make", "--quiet", "build/build.ninja"], cwd=ROOT, check=True)
    build = ["cmake", "--build", "build", "--target", "kernel_bench"]
    subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    library = ctypes.CDLL(str(ROOT / "build/libkernel_bench.so"))
    pointer, integer = ctypes.c_void_p, ctypes.c_int64
    library.repeat_routine.argtypes = [
        ctypes.c_char_p,
        pointer,
        pointer,
        integer,
        ctypes.c_int,
        integer,
    ]
    library.repeat_peak.argtypes = [ctypes.c_int, integer]
    library.repeat_peak.restype = integer
    return library


def ours(library, threads, case, tensors):
    words = case.arguments(*tensors)
    arguments = (ctypes.c_int64 * len(words))(*words)
    weights = tensors[2].ctypes.data if case.updates else None
    name, columns = f"{case.routine}_f32".encode(), tensors[2].shape[-1]
    return lambda count: library.repeat_routine(name, arguments, weights, columns, threads, count)


def onednn(case, tensors):
    """Chains copies of the op in one graph, to spread the cost of calling it."""
    import tensorflow as tf

    @tf.function(autograph=False)
    def chain(operands):
        results = []
        for a, b in operands:
            with tf.control_dependencies(results[-1:]):
                results.append(case.in_tensorflow(tf, a, b))
        return results

    copies = min(32, math.ceil(2e9 / case.operations()), math.ceil(2e7 / tensors[2].size))
    operands = [[tf.constant(x) for x in case.stored(*tensors[:2])]] * copies
    function = chain.get_concrete_function(operands)
    expected = function(operands)[0].numpy()
    if not case.updates:
        assert abs(tensors[2] - expected).max() <= 1e-4 * abs(expected).max(), f"{case} is wrong"

    def repeat(count):
        for _ in range(count):
            function(operands)

    repeat.copies = copies
    return repeat


def openblas(case, tensors):
    import numpy as np

    def repeat(count):
        for _ in range(count):
            np.matmul(tensors[0], tensors[1], out=result)

    result = aligned(*tensors[2].shape)
    return repeat if isinstance(case, Matmul) else None


def print_row(name, count, operations, times, peak):
    cells = [
        f"{spent * 1e6:,.2f} ({operations / spent / peak:.0%})" if spent else "" for spent in times
    ]
    print(f"| {name} | {count} | {' | '.join(cells)} |", flush=True)


def run_suite(name, library, peak, options):
    peers = {} if options.quick else {"oneDNN": onednn, "OpenBLAS": openblas}
    print(f"\n| {name} | times a step | {' | '.join(['stepfuse', *peers])} |")
    print("| --- " * (3 + len(peers)) + "|")
    all_operations, all_times = 0, [0] * (1 + len(peers))
    for case, count in SUITES[name].items():
        if options.match not in str(case):
            continue
        tensors = case.tensors()
        routine = ours(library, options.threads, case, tensors)
        routine(1)  # The result that a peer checks.
        times = best_times([routine, *(peer(case, tensors) for peer in peers.values())], options)
        print_row(case, count, case.operations(), times, peak)
        all_operations += count * case.operations()
        all_times = [total + count * (spent or 0) for total, spent in zip(all_times, times)]
    print_row("all", "", all_operations, all_times, peak)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", action="append", choices=SUITES, help="all of them by default")
    parser.add_argument("--match", default="", help="only the rows whose name holds this text")
    parser.add_argument("--quick", action="store_true", help="time only our routines")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=0.15, help="to spend on each figure")
    parser.add_argument("--rounds", type=int, default=9, help="turns that each takes")
    options = parser.parse_args()
    library = load_routines()

    # NumPy and TensorFlow read these when they are imported.
    threads = str(options.threads)
    os.environ.update(
        OPENBLAS_NUM_THREADS=threads,
        OPENBLAS_THREAD_TIMEOUT="20",  # 2^20 cycles, lest its threads spin through the next turn.
        TF_NUM_INTRAOP_THREADS=threads,
        TF_ENABLE_ONEDNN_OPTS="1",
        TF_CPP_MIN_LOG_LEVEL="2",
    )
    (spent,) = best_times([lambda count: library.repeat_peak(options.threads, count)], options)
    peak = library.repeat_peak(options.threads, 0) / spent
    print(
        f"Microseconds, and the share of {peak / 1e9:.0f} GFLOP/s: the peak of {threads} threads."
    )
    for name in options.suite or SUITES:
        run_suite(name, library, peak, options)


if __name__ == "__main__":
    main()
