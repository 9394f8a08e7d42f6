"""Two worker processes under MultiWorkerMirroredStrategy, in a network with loopback alone."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

WORKERS = Path(__file__).parents[1] / "bench/workloads/two_workers.py"
STEPS = 3
FUSED = ("-m", "stepfuse", "run", "--always")


@pytest.fixture
def train(python, tmp_path):
    pytest.importorskip("tf_keras")
    isolated = "unshare --map-root-user --net ip link set lo up"
    if subprocess.run(isolated, shell=True, capture_output=True, check=False).returncode:
        pytest.skip("needs a network namespace")

    def run(folder, *launcher, lost_epoch=-1):
        (tmp_path / folder).mkdir(exist_ok=True)
        return python(*launcher, WORKERS, folder, STEPS, lost_epoch)

    return run


def assert_ends_as_stock(train, folder):
    ours, stock = (json.loads(each.stdout) for each in (train(folder, *FUSED), train("stock")))
    np.testing.assert_allclose(ours["values"], stock["values"], rtol=1e-5)
    for index in range(2):
        report = json.loads((folder / f"{index}.json").read_text())
        assert report["native_calls"] >= 2 * STEPS
        assert "CollectiveReduceV2" in {each["op"] for each in report["declined"]}


def test_two_workers_train_to_the_weights_of_stock(train, tmp_path):
    assert_ends_as_stock(train, tmp_path / "ours")


@pytest.mark.skipif(not os.getenv("STEPFUSE_TEST_LOST_WORKER"), reason="starts six TensorFlows")
def test_a_lost_worker_raises_and_training_resumes(train, tmp_path):
    lost = train("ours", *FUSED, lost_epoch=2)
    assert lost.returncode == 1
    assert "tensorflow.python.framework.errors_impl." in lost.stderr
    assert list((tmp_path / "ours" / "backup").iterdir())
    assert_ends_as_stock(train, tmp_path / "ours")
