"""bench/gpu_report.py, with stand-ins for its stages and for compute-sanitizer."""

import shlex
import sys
from pathlib import Path

import pytest
import torch

from bench import gpu_report
from bench.gpu_report import Stage


def shell(name, script):
    return Stage(name, 1, ["sh", "-c", script])


def test_every_stage_runs_and_gets_its_own_verdict(monkeypatch, tmp_path):
    stages = [
        shell("wrong", "echo the cause >&2; exit 1"),
        Stage("absent", 1, ["env", "no-such-sanitizer"]),
        shell("slow", "trap 'echo a summary; exit 0' INT; sleep 60"),
        shell("right", "seq 1000"),
    ]
    out = tmp_path / "report.md"
    monkeypatch.setattr(gpu_report, "plan", lambda *_: stages)
    monkeypatch.setattr(sys, "argv", ["", "--device=cpu", "--minutes=0.05", f"--out={out}"])
    with pytest.raises(SystemExit, match="True"):
        gpu_report.main()
    text = out.read_text()
    for row in "wrong | failed", "absent | not installed", "slow | cut short", "right | passed":
        assert row in text
    assert "\nthe cause\n" in text and "\na summary\n" in text
    assert "\n200\n...\n801\n" in text
    with pytest.raises(SystemExit, match="exists"):
        gpu_report.main()
    assert out.read_text() == text


def test_the_stages_name_files_that_exist_and_find_the_sanitizer(monkeypatch, tmp_path):
    sanitizer = tmp_path / "bin" / "compute-sanitizer"
    sanitizer.parent.mkdir()
    sanitizer.touch(0o755)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    words = [word for stage in gpu_report.plan("cuda", None, tmp_path) for word in stage.command]
    files = [Path(word) for word in words if word.startswith(("tests/", "bench/", "examples/"))]
    assert files and all((gpu_report.ROOT / file).exists() for file in files)
    assert f"{sanitizer} --tool memcheck" in shlex.join(words)


def test_no_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", [""])
    with pytest.raises(SystemExit, match="sees no GPU"):
        gpu_report.main()
