"""Publishing a benchmark merges it into the stored cases, and the manual shows what is stored."""

import importlib
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CASE = "sample 32 x 1,024 to 256"


@pytest.fixture
def page(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return importlib.import_module("page")


@pytest.fixture
def docs(tmp_path):
    shutil.copy(ROOT / "README.md", tmp_path)
    return shutil.copytree(ROOT / "docs", tmp_path / "docs")


def measured(report, **seconds):
    timings = [report.Timing("batches", CASE, *each, None, None, 6) for each in seconds.items()]
    return list(report.rows_of(timings, "cpu", lambda peer: dict(hardware="abacus", release="99")))


def test_the_tables_are_those_of_the_stored_cases(page, docs):
    page.redraw(docs)
    for name in "README.md", "docs/performance.md":
        assert (docs.parent / name).read_bytes() == (ROOT / name).read_bytes(), "run bench/page.py"


def test_a_partial_run_replaces_only_its_own_cases(page, docs):
    report, path = page.report, docs / "benchmarks.csv"
    before = report.read_csv(path, report.Row)
    page.publish(measured(report, slow=0.009, ours=0.002, fast=0.005), docs)
    pairs = zip(before, report.read_csv(path, report.Row), strict=True)
    (changed,) = (new for old, new in pairs if new != old)
    assert changed[2:8] == (CASE, 2, "fast", 5, 2.5, 6) and changed.hardware == "abacus"
    text = (docs / "performance.md").read_text("utf-8")
    assert f"| {CASE} | 2 | fast | 5 | 2.5x | 6x |" in text
    assert "release 99 on abacus" in text and "\\* With release" in text


def test_a_run_without_peers_keeps_the_stored_comparison(page):
    stored = measured(page.report, ours=0.002, peer=0.005)
    assert page.report.merged(stored, measured(page.report, ours=0.001)) == stored
