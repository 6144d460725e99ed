"""`pytest bench` times each case for us and for every installed peer, and ends with the ratios."""

import functools

import floors
import inputs
import machine
import page
import pytest
import report
import torch
from memory import peak_mebibytes

TIMINGS = []  # each with its test's id
_SLOW = 3  # seconds, beyond which one timed call is enough


def pytest_addoption(parser):
    add = parser.addoption
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--shapes", help="ModelNet40, as the examples' --data takes it (default: generated shapes)")
    add("--scan", nargs="+", default=[], help="scan files, LiDAR first (default: a generated one)")
    add("--publish", action="store_true", help="merge the cases into docs/benchmarks.csv")


@pytest.fixture(scope="session")
def data(request):
    option = request.config.getoption
    if option("--device") != "cpu":
        torch.set_float32_matmul_precision("high")  # TF32
    return inputs.Inputs(torch.device(option("--device")), option("--shapes"), option("--scan"))


@pytest.fixture
def measure(request, benchmark, data):
    """measure(section, case, contender, function, target) times it and returns its output."""

    def run(section, case, contender, function, target=None):
        if data.device.type == "cuda":
            function = functools.partial(_until_finished, function)
        benchmark.group = case
        output, seconds = report.timed(function)  # compiles, and warms the caches
        memory = floor = None
        if seconds < _SLOW or section in ("steps", "interfaces") or "compile" in case:
            memory, seconds = report.timed(lambda: peak_mebibytes(function, data.device))
        if section == "survey" and contender == "ours":
            floor = floors.floor(function, data.device)
        least = 3 if seconds < _SLOW or section == "steps" else 1
        benchmark.pedantic(function, rounds=int(min(200, max(least, 0.4 / seconds))))
        if benchmark.stats:
            median = benchmark.stats.stats.median
            timing = report.Timing(section, case, contender, median, memory, floor, target)
            TIMINGS.append((request.node.nodeid, timing))
        return output

    return run


def _until_finished(function):
    output = function()
    torch.cuda.synchronize()
    return output


def pytest_terminal_summary(terminalreporter, config):
    if not TIMINGS:
        return
    device = torch.device(config.getoption("--device"))
    # A wrong result's time does not count.
    failed = {each.nodeid for each in terminalreporter.stats.get("failed", [])}
    timings = [timing for test, timing in TIMINGS if test not in failed]
    rows = list(report.rows_of(timings, device.type, functools.partial(machine.describe, device)))
    for section, group in report.grouped(rows, lambda row: row.section).items():
        terminalreporter.section(section)
        terminalreporter.write_line(report.table(group))
    terminalreporter.section("hardware")
    terminalreporter.write_line(
        f"{machine.describe(device, '')['hardware']}: {floors.describe(device)}"
    )
    if config.getoption("--publish"):
        page.publish(rows)
