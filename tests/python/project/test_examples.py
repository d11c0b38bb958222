"""The Python examples run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


def run_example(name, *arguments):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name, *map(str, arguments)], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


@pytest.fixture(params=["own-corpus", "wikitext"])
def files(request):
    if request.param == "own-corpus":
        return []
    return sorted(request.getfixturevalue("data").glob("text/wikitext-2/*.txt"))


def test_the_main_job_prints_plan_batch_and_throughput(files):
    output = run_example("main_job.py", *files)
    assert "shuffle" in output.lower()
    assert "input_ids" in output
    assert re.search(r"tokens(/s| per second| a second)", output), output


def test_the_loss_of_the_small_gpt_falls(files):
    output = run_example("train_gpt.py", *files, "--steps", 20)
    losses = [float(loss) for loss in re.findall(r"loss\W+(\d+\.\d+)", output)]
    assert len(losses) >= 2, output
    assert losses[-1] < losses[0] - 0.3, output
