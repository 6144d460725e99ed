"""`pytest bench` times each case for us and for every installed peer, and ends with the ratios."""

import functools
from pathlib import Path

import inputs
import pytest
import report
import torch
from memory import peak_mebibytes

RESULTS = []


def pytest_addoption(parser):
    add = parser.addoption
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--shapes", help="ModelNet40, as the examples' --data takes it (default: generated shapes)")
    add(
        "--scan",
        nargs="+",
        default=[],
        help="scan files, a LiDAR frame first (default: a generated frame)",
    )
    add(
        "--publish",
        action="store_true",
        help="rewrite the tables and the plot of docs/performance.md",
    )


@pytest.fixture(scope="session")
def data(request):
    option = request.config.getoption
    if option("--device") != "cpu":
        torch.set_float32_matmul_precision("high")  # TF32
    return inputs.Inputs(torch.device(option("--device")), option("--shapes"), option("--scan"))


@pytest.fixture
def race(request, benchmark, data):
    """race(section, case, contender, function, target) times it and returns its output."""

    def run(section, case, contender, function, target=None):
        if data.device.type == "cuda":
            function = functools.partial(_until_finished, function)
        benchmark.group = case
        output, seconds = report.timed(function)  # compiles, and warms the caches
        memory = None
        if seconds < 3 or section == "steps":
            memory, seconds = report.timed(lambda: peak_mebibytes(function, data.device))
        rounds = int(min(200, max(3 if seconds < 3 or section == "steps" else 1, 0.4 / seconds)))
        benchmark.pedantic(function, rounds=rounds)
        if benchmark.stats:
            RESULTS.append(
                report.Result(
                    section, case, contender, benchmark.stats.stats.median, memory, target
                )
            )
        return output

    return run


def _until_finished(function):
    output = function()
    torch.cuda.synchronize()
    return output


def pytest_terminal_summary(terminalreporter, config):
    tables = report.tables(RESULTS)
    for section, table in tables.items():
        terminalreporter.section(f"{section}: ours beside the fastest peer")
        terminalreporter.write_line(table)
    device = config.getoption("--device")
    terminalreporter.write_line(report.hardware(device))
    if config.getoption("--publish"):
        report.publish(Path(__file__).parent.parent / "docs", RESULTS, device)
