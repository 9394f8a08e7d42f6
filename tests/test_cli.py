"""The command line, and what we assume of the installed TensorFlow."""

import platform
import subprocess
from pathlib import Path

import pytest

from stepfuse.backend import toolchain

FACTS = """
import sys
print(sys.argv, sys.path[0], __name__, __file__, "tensorflow" in sys.modules)
def fail(): {ending}
fail()
"""

TRAINING = """
import multiprocessing, os
import tensorflow as tf
weights = tf.Variable(tf.zeros([256, 256]))
step = tf.function(lambda x: weights.assign_add(x @ x)[0, 0])
x = tf.ones([256, 256])
for _ in range(20):
    result = step(x)
if os.environ.get("FORK"):
    child = multiprocessing.get_context("fork").Process(target=lambda: print(step(x).numpy()))
    child.start(), child.join()
print(float(result))
"""


@pytest.mark.parametrize(
    "ending", ["pass", "sys.exit(7)", "sys.exit('why')", "1 / 0", "raise KeyboardInterrupt", "("]
)
def test_script_runs_as_under_python(python, tmp_path, ending):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/script.py").write_text(FACTS.format(ending=ending))
    words = ("folder/script.py", "--always", "-m", "--", "two words")
    stock, ours = python(*words), python("-m", "stepfuse", "run", *words)
    assert (ours.stdout, ours.stderr) == (stock.stdout, stock.stderr)
    assert ours.returncode == stock.returncode


def test_module_runs_as_under_python(python, stepfuse_run, tmp_path):
    (tmp_path / "module.py").write_text(FACTS.format(ending="sys.exit(3)"))
    stock, ours = python("-m", "module", "-x"), stepfuse_run("-m", "module", "-x")
    assert (ours.stdout, ours.returncode) == (stock.stdout, 3)
    assert ours.report.pop("seconds")["native"] == 0
    assert ours.report == {"native_calls": 0, "compile_s": 0, "declined": [], "costs": []}


def test_missing_script(stepfuse_run):
    ended = stepfuse_run("absent.py")
    assert (ended.returncode, ended.stderr) == (2, "stepfuse: cannot open absent.py\n")


IMPORTING = """
import gc, sys
gc.enable() if sys.argv[1] == "on" else gc.disable()
try:
    import keras
except ImportError:
    print("failed")
print(gc.isenabled())
"""


@pytest.mark.parametrize(
    ("folder", "collector", "ending", "expected"),
    [
        ("site-packages", "on", "", "False True"),
        ("site-packages", "off", "", "False False"),
        ("site-packages", "on", "raise ImportError", "False failed True"),
        ("own", "on", "", "True True"),
    ],
)
def test_the_collector_rests_during_the_import_alone(
    stepfuse_run, tmp_path, folder, collector, ending, expected
):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "keras.py").write_text(f"import gc\nprint(gc.isenabled())\n{ending}")
    (tmp_path / folder / "script.py").write_text(IMPORTING)
    assert stepfuse_run(f"{folder}/script.py", collector).stdout.split() == expected.split()


CYCLES = """
import gc, weakref
class Cycle:
    def __init__(self):
        self.itself = self
{importing}
left_open, late = open("left_open", "w"), weakref.ref(Cycle())
left_open.write("flushed")
early = early and weakref.ref(early)
gc.collect()
print(early and early(), late())
"""


@pytest.mark.parametrize(
    "importing",
    [
        "early = None\nimport keras",
        "early = Cycle()\nimport keras",
        "import keras\nearly = keras.__dict__.pop('data')",
    ],
)
def test_nothing_is_exempt_from_collection(python, tmp_path, importing):
    (tmp_path / "site-packages").mkdir()
    data = "class Data: pass\ndata = Data()\ndata.itself = data"
    (tmp_path / "site-packages" / "keras.py").write_text(data)
    path = "import sys\nsys.path.insert(0, 'site-packages')"
    (tmp_path / "script.py").write_text(path + CYCLES.format(importing=importing))
    assert python("-m", "stepfuse", "run", "script.py").stdout == "None None\n"
    assert (tmp_path / "left_open").read_text() == "flushed"


@pytest.mark.parametrize(
    "question",
    [
        "any(it is keras.data for it in get_objects())",
        "[it is keras.data for it in get_referrers(keras.data[0])] == [True]",
        "gc.get_freeze_count() < 1000",
    ],
)
def test_the_collector_shows_the_objects_of_the_import(python, tmp_path, question):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "keras.py").write_text("data = [[] for _ in range(2000)]")
    start = "import gc, sys\nfrom gc import get_objects, get_referrers\n"
    path = "sys.path.insert(0, 'site-packages')\nimport keras\n"
    (tmp_path / "script.py").write_text(f"{start}{path}print({question})")
    assert python("-m", "stepfuse", "run", "script.py").stdout == "True\n"


FINALIZERS = """
import tensorflow as tf
class Counted:
    def __del__(self, counts=[0], print=print):
        counts[0] = counts[0] + 1
        if counts[0] == 500:
            print("all freed")
kept = [Counted() for _ in range(500)]
"""

LATE_TRAINING = """
import threading
import tensorflow as tf
@tf.function
def step(x):
    for width in range(20, 60):
        x = tf.tanh(x @ tf.ones([x.shape[1], width]))
    return x
def train():
    threading.main_thread().join()
    print(float(step(tf.ones([9, 9]))[0, 0]))
threading.Thread(target=train).start()
"""


def test_finalizers_that_grow_hot_at_exit(stepfuse_run, tmp_path):
    (tmp_path / "script.py").write_text(FINALIZERS)
    ended = stepfuse_run("script.py")
    assert ended.stdout == "all freed\n"
    assert "Exception ignored" not in ended.stderr


def test_training_that_outlives_the_main_thread(stepfuse_run, tmp_path, empty_cache):
    (tmp_path / "script.py").write_text(LATE_TRAINING)
    ended = stepfuse_run("--always", "script.py")
    assert float(ended.stdout) == pytest.approx(1)
    assert (ended.report["native_calls"], ended.report["declined"]) == (1, [])


def test_report_and_fork(stepfuse_run, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    ended = stepfuse_run("--always", "train.py", FORK="1")
    assert ended.stdout.split() == ["5376.0", "5120.0"]
    assert (ended.report["native_calls"], ended.report["declined"]) == (20, [])
    assert ended.report["compile_s"] > 0


@pytest.mark.parametrize(
    ("version", "switch", "phrase"),
    [("1.15.0", "", "1.15.0 is older than"), ("2.21.0", "", "stays off"), ("1.0", "off", "")],
)
def test_unknown_tensorflow(stepfuse_run, tmp_path, version, switch, phrase):
    (tmp_path / "tensorflow.py").write_text(f"__version__ = {version!r}")
    (tmp_path / "train.py").write_text("import tensorflow; print('done')")
    ended = stepfuse_run("train.py", STEPFUSE=switch)
    assert (ended.returncode, ended.stdout) == (0, "done\n")
    assert phrase in ended.stderr
    assert len(ended.stderr.splitlines()) == bool(phrase)


@pytest.mark.parametrize("words", [["doctor"], ["why", "train.py"]])
def test_other_commands_say_when_run_would_be_off(python, tmp_path, words):
    (tmp_path / "tensorflow.py").write_text("__version__ = '2.12.0'")
    (tmp_path / "train.py").write_text("import tensorflow")
    ended = python("-m", "stepfuse", *words)
    assert "2.12.0 is older than" in ended.stdout + ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has AVX-512")
def test_avx512_can_be_switched_off(python):
    probe = "from stepfuse.backend import core; print(core.processor().vector_bytes)"
    assert int(python("-c", probe, STEPFUSE_AVX512="off").stdout) in (16, 32)


def test_doctor_and_cache(python, empty_cache):
    doctor = python("-m", "stepfuse", "doctor")
    assert (doctor.returncode, "right result" in doctor.stdout) == (0, True)
    assert f"{empty_cache}: 1 programs" in python("-m", "stepfuse", "cache", "info").stdout
    assert "0 programs" in python("-m", "stepfuse", "cache", "clear").stdout


def test_declarations_match_tensorflow_headers(tmp_path):
    tf = pytest.importorskip("tensorflow")
    opaque = ("OpDefinitionBuilder", "ShapeInferenceContext", "ShapeHandle", "DimensionHandle")
    source = tmp_path / "check.c"
    source.write_text(
        "".join(f"typedef struct TF_{name} TF_{name};\n" for name in opaque)
        + """
        #include "tensorflow/c/kernels.h"
        #include "tensorflow/c/kernels_experimental.h"
        #include "tensorflow/c/ops.h"
        #define SF_HAVE_TENSORFLOW_HEADERS
        #include "tf/api.h"
        #define SAME(result, name, ...) \\
            _Static_assert(__builtin_types_compatible_p(__typeof__(&TF_##name), \\
                                                        result (*)(__VA_ARGS__)), #name);
        TENSORFLOW_FUNCTIONS(SAME)
        VARIABLE_FUNCTIONS(SAME)
        _Static_assert(TF_INT64 == 9 && TF_BOOL == 10 && TF_RESOURCE == 20, "dtypes");
        _Static_assert(TF_INVALID_ARGUMENT == 3 && TF_RESOURCE_EXHAUSTED == 8, "codes");
        """
    )
    folders = [f"-I{tf.sysconfig.get_include()}", f"-I{Path(__file__).parents[1] / 'core'}"]
    words = [*toolchain.command(), "-fsyntax-only", *folders, source]
    checked = subprocess.run(words, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stderr


def test_the_runs_own_time_is_accounted_for(stepfuse_run, tmp_path, empty_cache):
    text = """import time, keras, numpy as np, tensorflow as tf
model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.ones((4000, 3)), np.ones(4000), 2, verbose=0)
time.sleep(0.5)
end, x = time.monotonic() + 0.5, tf.ones(3)
while time.monotonic() < end:
    x = tf.sin(x) * x.numpy()[0]
"""
    (tmp_path / "train.py").write_text(text)
    ended = stepfuse_run("--explain", "train.py")
    seconds, costs = ended.report["seconds"], ended.report["costs"]
    assert set(seconds) > {
        "native",
        "tensorflow",
        "eager",
        "tracing",
        "compiling",
        "input",
        "python",
    }
    assert min(seconds["tracing"], seconds["compiling"]) > 0
    by_place = {(cost["kind"], cost["line"]): cost for cost in costs}
    assert by_place["python", 5]["seconds"] == pytest.approx(0.5, abs=0.2)
    assert "has to run as Python" in by_place["eager", 8]["reason"]
    assert "train.py:4: compiled" in ended.stderr
    assert "s eager: this statement has to run as Python" in ended.stderr
    assert all(decline["line"] for decline in ended.report["declined"])


CHILDREN = """
import multiprocessing, joblib, tensorflow as tf

def train(count):
    from stepfuse.diagnostics.report import counters
    before, x = counters.native_calls, tf.ones(3)
    for _ in range(count):
        x = tf.tanh(x) * 2 + tf.sin(x)
    eager, step = counters.native_calls - before, tf.function(lambda x: tf.tanh(x) * 2)
    for _ in range(count):
        step(x)
    return round(float(x[0]), 3), eager > 1000, counters.native_calls - before - eager > 1000

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(train, [3000]))
    print(joblib.Parallel(2)([joblib.delayed(train)(3000)])[0][::2])
"""


def test_spawned_children_run_natively(stepfuse_run, tmp_path):
    (tmp_path / "train.py").write_text(CHILDREN)
    assert stepfuse_run("train.py").stdout == "(2.541, True, True)\n(2.541, True)\n"


def test_routine_collections_leave_out_what_the_import_made(python, tmp_path):
    (tmp_path / "site-packages").mkdir()
    library = "import gc\nparts = [[] for _ in range(9999)]\ndef clear_session(): gc.collect()"
    (tmp_path / "site-packages" / "keras.py").write_text(library)
    (tmp_path / "script.py").write_text("""
import gc, sys, weakref
sys.path.insert(0, "site-packages")
class Cycle:
    def __init__(self):
        self.itself = self
early = Cycle()
import keras
early, kept = weakref.ref(early), [[] for _ in range(300_000)]
keras.clear_session()
frozen = gc.get_freeze_count.__wrapped__
print(early(), frozen() > 9999)
gc.collect()
print(frozen() > 9999)
""")
    assert python("-m", "stepfuse", "run", "script.py").stdout == "None True\nFalse\n"
