"""With this folder on PYTHONPATH, any Python process finds the stand-in as its GPU."""

import os
import sys
from pathlib import Path

import wrapt

# XLA takes the stand-in for a CPU, whose code stepfuse would not otherwise keep.
os.environ.setdefault("TF_XLA_FLAGS", "--tf_xla_persistent_cache_device_types=CPU,XLA_CPU_JIT")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Grappler complains that it is not CUDA's.


@wrapt.when_imported("tensorflow.python.framework.kernels")
def _attach(_):
    sys.path.append(str(Path(__file__).parent))  # A worker of pytest replaces the path.
    import simulated_gpu

    simulated_gpu.attach()


@wrapt.when_imported("stepfuse.devices.calibration")
def _pass_for_an_h200(calibration):
    """Measuring would find a CPU's arithmetic, and no step would ever be left on this device."""
    vars(calibration).setdefault("measured_figures", calibration.figures)
    if not os.environ.get("STAND_IN_IS_MEASURED"):
        calibration.figures = calibration.Figures
