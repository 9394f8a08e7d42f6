"""How time and memory grow under stepfuse with the size of the work. Prints a Markdown table.

Each check runs a script at two sizes. Exits with 1 if a figure grows by more than its bound.
"""

import argparse
import sys
from typing import NamedTuple

from measure import run_edited
from rows import command_of

AUGMENTATION_ALONE = """
import time
batch, augment = tf.constant(signals[:BATCH]), tf.function(lambda x: tf.map_fn(shrink, x))
rounds = []
for _ in range(20):
    begin = time.perf_counter()
    augment(batch)
    rounds.append(time.perf_counter() - begin)
harness.report(rounds, 1, [])
sys.exit()
in_model ="""


class Check(NamedTuple):
    name: str
    command: str  # A script of this folder, without its suffix, and its arguments.
    larger: tuple[str, str]  # A text of the script, and what replaces it at the larger size.
    bounds: dict[str, float]  # For each figure, the most that it may be multiplied by.
    edits: tuple[tuple[str, str], ...] = ()  # Made at both sizes.


CHECKS = [
    Check(
        "ten times the epochs", "small_batch exact", ("epochs=", "epochs=10*"), {"peak_mb": 1.02}
    ),
    Check(
        "a million eager steps, against 10,000",
        "eager_inline",
        ("STEPS = 10, 1000", "STEPS = 10, 100_000"),
        {"peak_mb": 1.02},
    ),
    Check(
        "ten times the windows",
        "looped_augmentation map_fn",
        ("= 2000, 200,", "= 20000, 2000,"),
        {"cost": 15},
        (("\nin_model =", AUGMENTATION_ALONE),),
    ),
    Check(
        "ten times ResNet-50's blocks",
        "regularized_resnet l2",
        ("range(depth)", "range(10 * depth)"),
        {"first_round_s": 15, "compile_s": 15, "peak_mb": 10},
        (
            ("\npenalty =", "\nsys.setrecursionlimit(10_000)\nSTEPS, BATCH = 1, 2\npenalty ="),
            ("epochs=4", "epochs=2"),
            ("x, width, stride if", "x, width // 8, stride if"),
        ),
    ),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the checks whose name holds one of these")
    words = parser.parse_args().words or [""]
    print("| check | figure | smaller | larger | ratio | at most |\n" + "| --- " * 6 + "|")
    missed = False
    for check in (each for each in CHECKS if any(word in each.name for word in words)):
        sizes = check.edits, (*check.edits, check.larger)
        results = [run_edited(command_of(check.command), edits, fused=True) for edits in sizes]
        missed |= not all(result.native_calls for result in results)
        for figure, most in check.bounds.items():
            small, large = (getattr(result, figure) for result in results)
            cells = f"{small:,.1f} | {large:,.1f} | {large / small:.2f} | {most}"
            print(f"| {check.name} | `{figure}` | {cells} |", flush=True)
            missed |= large > most * small
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
