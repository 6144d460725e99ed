"""Tests, sanitizes, benchmarks and trains on this machine's GPU, and writes one report.

Each stage has its part of the time, plus what earlier ones left, and is interrupted when that ends.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch

from riconv_ext import native

ROOT = Path(__file__).resolve().parent.parent
_SECONDS_TO_WIND_UP = 10  # after an interrupt, pytest still prints its failures and tables
_MOST_LINES = 200


class Stage(NamedTuple):
    name: str
    weight: float
    command: list[str]


class Outcome(NamedTuple):
    stage: Stage
    verdict: str
    seconds: float
    output: str


def find_sanitizer():
    """In a toolkit, or from the wheel nvidia-cuda-sanitizer-api."""
    folders = [
        os.environ.get("PATH", ""),
        f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin",
        f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin",
    ]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders)) or "compute-sanitizer"


def plan(device, data, scratch):
    back_end = "cuda" if device == "cuda" else native.instruction_sets()[0]
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    slow = "large_clouds or torch_features or properties or 65535"
    kernel_tests = [*pytest, "tests/ops", "-k", f"{back_end} and not ({slow})"]

    def sanitize(tool):
        # Without torch's cache, each tensor is an allocation whose bounds memcheck knows.
        prefix = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", find_sanitizer(), "--tool", tool]
        return [*prefix, "--error-exitcode", "1", "--kernel-name", "kns=2rx", *kernel_tests]

    shapes = ["--data", data] if data else []
    training = ["examples/classify.py", "--device", device, "--epochs", "3", *shapes]
    cases = "not compile and not awkward and not Segmenter and not embeddings"
    benchmark = ["bench/test_steps.py", "bench/test_ops.py", "-k", cases, "--benchmark-quiet"]
    benchmark += ["--device", device, *(["--shapes", data] if data else [])]
    return [
        Stage("build", 0.5, [sys.executable, "-m", "riconv_ext"]),
        Stage("training", 1, [sys.executable, *training, "--out", f"{scratch}/run"]),
        Stage("tests", 3, [*pytest, "-k", f"{back_end} or test_gpu"]),
        Stage("benchmark", 2.5, [*pytest, *benchmark]),
        Stage("memcheck", 1.5, sanitize("memcheck")),
        Stage("racecheck", 1.5, sanitize("racecheck")),
    ]


def run(stage, seconds):
    # A background job ignores interrupts, and the stage would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    began = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            stage.command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True
        )
        try:
            verdict = {0: "passed", 127: "not installed"}.get(process.wait(seconds), "failed")
        except subprocess.TimeoutExpired:
            verdict = "cut short"
        finally:
            _stop(process)
        log.seek(0)
        return Outcome(stage, verdict, time.monotonic() - began, log.read())


def _stop(process):
    for request in signal.SIGINT, signal.SIGKILL:
        if process.poll() is None:
            os.killpg(process.pid, request)
            try:
                process.wait(_SECONDS_TO_WIND_UP)
            except subprocess.TimeoutExpired:
                continue


def report(device, outcomes):
    lines = [f"# riconv_ext on {device}", "", "| Stage | Result | Seconds |", "| --- | --- | --- |"]
    lines += [f"| {each.stage.name} | {each.verdict} | {each.seconds:.0f} |" for each in outcomes]
    lines += ["", "A stage that was cut short may have failed on the way: read its output."]
    for each in outcomes:
        output = each.output.splitlines()
        if len(output) > 2 * _MOST_LINES:
            output[_MOST_LINES:-_MOST_LINES] = ["..."]
        command = f"$ {shlex.join(each.stage.command)}"
        lines += ["", f"## {each.stage.name}", "", "````", command, *output, "````"]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=10, help="(default: %(default)s)")
    add("--data", type=os.path.abspath, help="ModelNet40's folder (default: generated shapes)")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a rehearsal")
    add("--out", type=Path, default=time.strftime("gpu-report-%Y%m%d-%H%M%S.md"))
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"error: torch {torch.__version__} sees no GPU")
    if options.out.exists():
        sys.exit(f"error: {options.out} exists: choose another --out")

    device = torch.cuda.get_device_name() if options.device == "cuda" else "a CPU, as a rehearsal"
    deadline, outcomes = time.monotonic() + 60 * options.minutes, []
    options.out.write_text(report(device, outcomes))
    with tempfile.TemporaryDirectory() as scratch:
        stages = plan(options.device, options.data, scratch)
        for number, stage in enumerate(stages):
            fraction = stage.weight / sum(each.weight for each in stages[number:])
            print(f"{stage.name}: ", end="", flush=True)
            outcomes.append(run(stage, fraction * max(0, deadline - time.monotonic())))
            print(outcomes[-1].verdict)
            options.out.write_text(report(device, outcomes))
    print(f"The report is {options.out}")
    sys.exit(any(each.verdict != "passed" for each in outcomes))


if __name__ == "__main__":
    main()
