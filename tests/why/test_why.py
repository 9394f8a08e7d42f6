"""`stepfuse why`. Each case runs until it is stopped, and marks the line that is at fault."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"


def place_at_fault(case):
    lines = (CASES / case).read_text().splitlines()
    return str(CASES / case), 1 + ["# At fault." in line for line in lines].index(True)


@pytest.mark.parametrize(
    ("case", "kind", "evidence"),
    [
        ("graph_loop.py", "graph_loop", "1 gather and 1 scatter that can copy 1.2 kB"),
        ("session_loop.py", "graph_loop", r"ran about \d+0 times a step"),
        ("branch.py", "branch", r"taken about \d\d times a step"),
        ("eager.py", "eager", "The loop at eager.py:4 ran about"),
        ("eager_keras.py", "eager", "Its steps ran"),
        ("small_step.py", "small_step", "from a batch of about"),
        ("small_session_step.py", "small_step", "of overhead"),
        ("per_call.py", "per_call", r"predict was called \d+ times"),
        ("per_call_layers.py", "per_call", "calls a model eagerly"),
        ("retrace.py", "retrace", r"`epoch` kept changing, last from \d+ to \d+"),
        ("retrace_anew.py", "retrace", "a new tf.function each time"),
        ("slow_generator.py", "input_pipeline", "Python generator"),
        ("slow_map.py", "input_pipeline", "costliest line is slow_map.py:5"),
        ("compute_bound.py", "compute_bound", "MatMul"),
    ],
)
def test_the_first_finding_names_the_cause_and_its_line(why, case, kind, evidence):
    result = why(
        "--seconds", 3 if case in ("per_call.py", "compute_bound.py") else 1.2, CASES / case
    )
    first = result.findings[0]
    assert (first["kind"], first["file"], first["line"]) == (kind, *place_at_fault(case))
    assert re.search(evidence, first["evidence"])
    assert first["advice"]
    assert "session" not in case or first["stepfuse_run"].startswith("removes this cost")
    seconds = [finding["seconds"] for finding in result.findings]
    assert seconds == sorted(seconds, reverse=True)
    assert min(result.seconds.values()) >= 0
    assert seconds[0] <= sum(result.seconds.values())
    assert kind != "compute_bound" or len(result.findings) == 1
    assert result.code == 0
    assert f"1. {kind} at {case}" in result.stdout
    assert len(result.stdout.splitlines()) <= 25
    assert "\x1b" not in result.stdout


def test_time_spent_reading_the_profile_is_not_blamed_on_retracing(why, script):
    # Reading takes most of this run, and the total leaves it out.
    text = """
import time
from stepfuse.diagnostics.why import window
absorb = window.absorb
window.absorb = lambda *arguments: time.sleep(1) or absorb(*arguments)
"""
    result = why("--seconds", 1.5, script(text + (CASES / "retrace_anew.py").read_text()))
    claimed = sum(finding["seconds"] for finding in result.findings)
    assert result.code == 0 and claimed <= sum(result.seconds.values())


def test_a_branch_is_charged_for_the_trace_that_made_the_variables(why, script):
    text = (CASES / "branch.py").read_text().replace("scale = tf.Variable(1.0)", "scale = None")
    making = """def slope(rows):
    global scale
    if scale is None:
        scale = tf.Variable(1.0)
        __import__("time").sleep(3)
"""
    found = why("--seconds", 1, script(text.replace("def slope(rows):\n", making))).findings[0]
    assert float(re.search(r"about ([\d.]+) s to trace", found["evidence"])[1]) > 2


def test_a_regularizer_is_listed_with_its_ops(why):
    findings = why("--seconds", 1.5, CASES / "regularizer.py").findings
    (found,) = (finding for finding in findings if finding["kind"] == "regularizer")
    assert (found["file"], found["line"]) == place_at_fault("regularizer.py")
    assert 4 <= int(re.search(r"add (\d+) ops", found["evidence"])[1]) <= 12


ENDED_EARLY = """
import os, signal, time
import tensorflow as tf
end = time.monotonic() + 1
while time.monotonic() < end:
    tf.ones(3) + 1
"""


@pytest.mark.parametrize(
    ("ending", "code", "message"),
    [
        ("raise ValueError('no good')", 1, "ValueError: no good"),
        ("raise SystemExit(7)", 7, ""),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(60)", 1, "KeyboardInterrupt"),
    ],
)
def test_a_script_that_ends_badly_is_still_reported(why, script, ending, code, message):
    result = why(script(ENDED_EARLY + ending))
    assert result.findings[0]["kind"] == "eager"
    assert result.code == code
    assert message in result.stderr


def test_the_script_may_use_the_profiler_itself(why, script, tmp_path):
    ending = "with tf.profiler.experimental.Profile('logs'):\n    tf.ones(3) + 1"
    result = why(script(ENDED_EARLY + ending))
    assert result.code == 0
    assert list((tmp_path / "logs").rglob("*.xplane.pb"))


def test_a_script_without_tensorflow_is_told_so(python, script):
    result = python("-m", "stepfuse", "why", script("import sys; print(sys.argv)"), "--flag")
    assert result.stdout.startswith("['script.py', '--flag']\n")
    assert "never used TensorFlow" in result.stdout
    assert result.returncode == 0


def test_seconds_ends_a_script_that_sleeps_or_catches_ctrl_c(python, script):
    text = "import time\ntry:\n    time.sleep(600)\nexcept KeyboardInterrupt:\n    print('saved')"
    result = python("-m", "stepfuse", "why", "--seconds", 0.1, script(text))
    assert (result.returncode, "saved" in result.stdout) == (0, False)


def test_a_missing_file_gets_one_line(python):
    result = python("-m", "stepfuse", "why", "absent.py")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "stepfuse: cannot open absent.py\n"


def test_an_unwritable_report_does_not_lose_the_others(python, script):
    result = python("-m", "stepfuse", "why", "--json", "absent/why.json", script("pass"))
    assert "cannot write the report" in result.stderr
    assert "start-up" in result.stdout


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(python, script, no_color, is_coloured):
    name = script("import time; time.sleep(0.05)")
    result = python("-m", "stepfuse", "why", name, FORCE_COLOR="1", TERM="xterm", NO_COLOR=no_color)
    assert ("\x1b[36m" in result.stdout) == is_coloured


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_shades_the_source_and_keeps_it_text(why, script, tmp_path):
    markup = "</td><script>document.title = 'ran'</script><img src=x>"
    text = (CASES / "eager.py").read_text().replace("At fault.", f"[/red] {markup}")
    result = why("--seconds", 0.8, script(text, "<b>name.py"))
    assert "[/red]" in result.stdout
    options = "--headless --no-sandbox --disable-background-networking --disable-component-update"
    page = subprocess.run(
        [
            *("chromium", *options.split(), "--host-resolver-rules=MAP * ~NOTFOUND"),
            *(f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom"),
            (tmp_path / "why.html").as_uri(),
        ],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert not re.search("<script|<img|<b>name|https?:", page)
    assert "eager at" in page
    assert re.search(r'id="f0-5" style="[^"]*/ 0\.55\)".*&lt;script&gt;', page)
    assert len(re.findall(r'<div class="[A-Z_]+" style="flex', page)) == 6
