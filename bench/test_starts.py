"""From a new process to its first result, beside one that only starts what torch needs for that."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import riconv_ext as rx

EXAMPLES = Path(__file__).parent.parent / "examples"
FLOORS = {
    "import torch": "import torch",
    "import torch, make an optimiser": "import torch; torch.optim.AdamW([torch.ones(1)])",
}
INFERENCE, TRAINING = FLOORS

# Each case's arguments, the start of the line that is its first result, and its floor.
CASES = {
    "import riconv_ext": (["-c", "import riconv_ext; print('ready')"], "ready", INFERENCE),
    "python -m riconv_ext": (["-m", "riconv_ext"], "riconv on", INFERENCE),
    "apply.py classify, one file": (
        [EXAMPLES / "apply.py", "classify", "model.pt", "shape.npy"],
        "shape.npy",
        INFERENCE,
    ),
    **{
        f"{script}, first epoch": ([EXAMPLES / script], "epoch 1 ", TRAINING)
        for script in ("classify.py", "segment.py", "embed.py", "riconv_tables.py")
    },
}


def first_result(arguments, wanted, folder):
    command = [sys.executable, "-u", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        line = next((line for line in process.stdout if line.startswith(wanted)), None)
        process.kill()
    return line


@pytest.mark.parametrize("contender", ["ours", "floor"])
@pytest.mark.parametrize("case", CASES)
def test_start(measure, data, tmp_path, contender, case):
    facts = dict(points=1024, classes=["one", "other"], up="y")
    rx.save_checkpoint(tmp_path / "model.pt", rx.models.Classifier(2), **facts)
    np.save(tmp_path / "shape.npy", data.shapes(1, 1024)[0].cpu())
    arguments, wanted, floor = CASES[case]
    if contender == "floor":
        arguments, wanted, contender = ["-c", f"{FLOORS[floor]}; print('ready')"], "ready", floor
    assert measure("starts", case, contender, lambda: first_result(arguments, wanted, tmp_path))
