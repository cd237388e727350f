"""The table and the chart of a comparison."""

from pathlib import Path
from statistics import median

from comparisons import PHASES, Row


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def ratios(tops: list[float], bottoms: list[float]) -> list[float]:
    return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]


def table_line(row: Row) -> str:
    paired = ratios(row.ours, row.theirs)
    spread = f" ({min(paired):.2f}–{max(paired):.2f})" if len(paired) > 1 else ""
    unit = "" if row.unit == "tokens/s" else f" {row.unit}"
    cells = (
        row.model,
        row.work,
        figure(median(row.ours)) + unit,
        figure(median(row.theirs)) + unit,
        row.against,
        f"**{median(paired):.2f}**{spread}" + (", less is better" if unit else ""),
        f"{median(ratios(row.ours, row.limit)):.0%}" if row.limit else "",
    )
    return f"| {' | '.join(cells)} |"


def table(rows: list[Row]) -> str:
    head = ["| Model | Work | Caravan | Other | Which | Ratio (range) | Of the limit |", "|---" * 7 + "|"]
    return "\n".join(head + [table_line(row) for row in rows])


def draw_chart(rows: list[Row], path: Path) -> None:
    # Only the chart needs matplotlib.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "caravan", "font.size": 9}):
        chart = Figure(figsize=(9, 1.2 + 0.42 * sum(row.work == "prefill" for row in rows)), layout="constrained")
        for column, phase in enumerate(PHASES):
            axes = chart.add_subplot(1, len(PHASES), column + 1)
            shown = [row for row in rows if row.work == phase]
            sides = (
                ("Caravan", "#c2571a", -0.2, [median(row.ours) for row in shown]),
                ("The faster peer", "#9aa5b1", 0.2, [median(row.theirs) for row in shown]),
            )
            for label, colour, shift, rates in sides:
                bars = axes.barh([place + shift for place in range(len(shown))], rates, 0.4, color=colour, label=label)
                axes.bar_label(bars, [figure(rate) for rate in rates], padding=2)
            axes.set_yticks(range(len(shown)), [row.model for row in shown])
            axes.invert_yaxis()
            axes.margins(x=0.12)
            axes.set_title(f"{phase.capitalize()}, tokens per second")
            axes.spines[["top", "right"]].set_visible(False)
        chart.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
        chart.savefig(path, metadata={"Date": None, "Creator": None})
