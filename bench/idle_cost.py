"""What stepfuse costs a script in which nothing is worth compiling (Linux).

Stock and stepfuse run at once on one core, so that a drift in its speed slows both alike, and their
processor times are compared. Runs in turn differ by several times the cost that is measured.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from rows import WORKLOADS

ROUNDS, MOST_RATIO = 3, 1.03
LAUNCHERS = [], ["-m", "stepfuse", "run"]


def ratio_on(core):
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"STEPFUSE_CACHE": cache, "TF_CPP_MIN_LOG_LEVEL": "3"}
        python = ["taskset", "-c", str(core), sys.executable]
        processes = [
            subprocess.Popen(
                [*python, *launcher, WORKLOADS / "run_once.py"],
                env=settings,
                stdout=subprocess.DEVNULL,
            )
            for launcher in LAUNCHERS
        ]
        stock, ours = map(processor_seconds, processes)
    return ours / stock


def processor_seconds(process):
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


cores = sorted(os.sched_getaffinity(0))
with ThreadPoolExecutor(len(cores)) as pool:
    ratios = sorted(ratio for _ in range(ROUNDS) for ratio in pool.map(ratio_on, cores))
median = statistics.median(ratios)
print(f"It takes {median:.3f}x stock's processor time (from {ratios[0]:.3f} to {ratios[-1]:.3f}).")
sys.exit(median > MOST_RATIO)
