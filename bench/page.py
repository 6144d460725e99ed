"""Rewrites the performance page's tables and its plot."""

from collections import defaultdict

from matplotlib.figure import Figure


def publish(docs, device, blocks, results):
    """Replaces what stands between each `<!-- device section -->` and the next `<!-- end -->`."""
    page = (docs / "performance.md").read_text()
    for section, text in blocks.items():
        if section == "scaling":
            _plot(docs / f"scaling-{device}.png", [r for r in results if r.section == section])
            text += f"\n\n![Time against N for each op](scaling-{device}.png)"
        marker = f"<!-- {device} {section} -->"
        if marker not in page:
            page += f"\n{marker}\n<!-- end -->\n"
        before, after = page.split(marker)
        page = f"{before}{marker}\n{text}\n{after[after.index('<!-- end -->') :]}"
    (docs / "performance.md").write_text(page)


def _plot(path, results):
    lines = defaultdict(lambda: defaultdict(list))
    for result in results:
        op, size = result.case.split("@")
        lines[op][result.contender].append((int(size), 1000 * result.seconds))
    figure = Figure((3.6 * len(lines), 3.4), layout="constrained")
    panels = figure.subplots(1, len(lines), squeeze=False)[0]
    for axes, (op, contenders) in zip(panels, lines.items(), strict=True):
        for name, points in contenders.items():
            sizes, times = zip(*sorted(points), strict=True)
            axes.loglog(sizes, times, ".-", label=name, linewidth=2.5 if name == "ours" else 1)
        axes.set(title=op, xlabel="N", ylabel="ms")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=80)
