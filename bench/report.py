"""Turns timings into one row for each case, and keeps those rows in a CSV file."""

import csv
import time
from collections import defaultdict
from typing import NamedTuple

_NEAR_FLOOR = 1.25  # a case this close to its floor need not meet its ratio


class Timing(NamedTuple):
    section: str
    case: str  # "row@column" in the sections that are grids
    contender: str
    seconds: float
    mebibytes: float | None
    floor: float | None
    target: float | None


class Row(NamedTuple):
    """A case: us, and the fastest peer of the same run. The ratio is its time over ours."""

    device: str
    section: str
    case: str
    ours_ms: float | None = None
    peer: str = ""
    peer_ms: float | None = None
    ratio: float | None = None
    target: float | None = None
    floor_ms: float | None = None
    ours_mib: float | None = None
    peer_mib: float | None = None
    hardware: str = ""
    release: str = ""
    libraries: str = ""

    @property
    def key(self):
        return self.device, self.section, self.case

    @property
    def misses(self):
        if self.target is None or self.ratio is None:
            return False
        near_floor = self.floor_ms is not None and self.ours_ms <= _NEAR_FLOOR * self.floor_ms
        return self.ratio < self.target and not near_floor


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def rows_of(timings, device, describe):
    """`describe(peer)` gives the columns that say what it ran on."""
    for (section, case), group in grouped(timings, lambda each: each[:2]).items():
        ours = next((each for each in group if each.contender == "ours"), None)
        if ours is None:
            continue
        columns = dict(ours_ms=1000 * ours.seconds, ours_mib=ours.mebibytes, target=ours.target)
        if ours.floor is not None:
            columns.update(floor_ms=1000 * ours.floor)
        if peers := [each for each in group if each.contender != "ours"]:
            peer = min(peers, key=lambda each: each.seconds)
            columns.update(peer=peer.contender, peer_ms=1000 * peer.seconds)
            columns.update(peer_mib=peer.mebibytes, ratio=peer.seconds / ours.seconds)
        yield Row(device, section, case, **columns, **describe(columns.get("peer", "")))


def merged(stored, measured):
    """A new row replaces its case's old one, unless that would lose the comparison with a peer."""
    rows = {row.key: row for row in stored}
    for row in measured:
        if row.peer or not rows.get(row.key, row).peer:
            rows[row.key] = row
    sections = grouped(rows.values(), lambda row: (row.device, row.section))
    return [row for section in sections.values() for row in section]


def read_csv(path, row_type):
    def parse(name, text):
        if row_type.__annotations__[name] is str:
            return text
        return float(text) if text else None

    with path.open(newline="", encoding="utf-8") as file:
        return [
            row_type(**{name: parse(name, text) for name, text in line.items()})
            for line in csv.DictReader(file)
        ]


def write_csv(path, rows):
    def rounded(value):
        return f"{float(f'{value:.4g}'):g}" if isinstance(value, float) else value

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Row._fields)
        writer.writerows(map(rounded, row) for row in rows)


def number(value):
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio):
    if ratio is None:
        return ""
    return f"{ratio:.2f}x" if ratio < 1 else f"{ratio:.1f}x"


def markdown(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def table(rows):
    lines = [
        [
            row.case,
            number(row.ours_ms),
            row.peer,
            number(row.peer_ms),
            times(row.ratio),
            "" if row.target is None else f"{row.target:g}x{', missed' * row.misses}",
        ]
        for row in rows
    ]
    return markdown(["Case", "Ours, ms", "Fastest peer", "Its ms", "Ratio", "Target"], lines)
