import json
from types import SimpleNamespace

import forked
import pytest


@pytest.fixture
def why(tmp_path):
    def run(*words):
        reports = "--json", "why.json", "--html", "why.html"
        ended = forked.run(tmp_path, "-m", "stepfuse", "why", *reports, *words)
        assert (tmp_path / "why.json").exists(), ended.stderr
        content = json.loads((tmp_path / "why.json").read_text())
        return SimpleNamespace(
            code=ended.returncode, stdout=ended.stdout, stderr=ended.stderr, **content
        )

    return run


@pytest.fixture
def script(tmp_path):
    def write(text, name="script.py"):
        (tmp_path / name).write_text(text)
        return name

    return write
