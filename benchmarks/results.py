"""Shows results as a table and a chart, and keeps the published ones in the docs."""

import json
import re
from dataclasses import asdict, dataclass
from html import escape

from benchmarks.measure import ROOT

PUBLISHED = ROOT / "benchmarks" / "published.json"
PAGE, CHART = ROOT / "docs" / "performance.md", ROOT / "docs" / "images" / "performance.svg"


@dataclass
class Result:
    name: str
    title: str
    target: float | None
    growth: bool
    rivals: list[str]
    medians: dict[str, tuple[float, int]]
    """Seconds and peak megabytes by contender, ours first."""
    memory_target: float | None = None
    """How many times the first contender's memory the second may take."""
    most_megabytes: int | None = None

    @property
    def ratio(self) -> float | None:
        first, *rest = (seconds for seconds, _ in self.medians.values())
        others = rest if self.growth else [self.medians[label][0] for label in self.rivals]
        return min(others) / first if others else None

    @property
    def verdict(self) -> str:
        verdicts = {}
        if self.target and self.ratio:
            met = self.ratio <= self.target if self.growth else self.ratio >= self.target
            verdicts[f"{'at most ' * self.growth}{self.target:g}×"] = met
        peaks = [megabytes for _, megabytes in self.medians.values()]
        if self.most_megabytes:
            verdicts[f"under {self.most_megabytes / 1024:g} GB"] = max(peaks) < self.most_megabytes
        if self.memory_target:
            verdicts[f"memory within {self.memory_target:g}×"] = peaks[1] <= self.memory_target * peaks[0]
        return (
            "<br>".join(f"{target}: {'met' if held else '**missed**'}" for target, held in verdicts.items()) or "none"
        )


def table(results: list[Result]) -> str:
    def shown(measured: tuple[float, int]) -> str:
        return f"{measured[0]:.{1 if measured[0] >= 10 else 2}f} s, {measured[1]} MB"

    speed = ["| Work | asset-lib | Others | Times faster | Target |", "|---|---|---|---|---|"]
    growth = ["| Two jobs | The first | The second | Times the time | Target |", "|---|---|---|---|---|"]
    for result in results:
        (_, first), *rest = result.medians.items()
        others = "<br>".join(f"{'' if result.growth else f'{label}: '}{shown(each)}" for label, each in rest)
        ratio = f"{result.ratio:.1f}×" if result.ratio else ""
        row = f"| {result.title} | {shown(first)} | {others} | {ratio} | {result.verdict} |"
        (growth if result.growth else speed).append(row)
    return "\n\n".join("\n".join(rows) for rows in (speed, growth) if len(rows) > 2)


def chart(results: list[Result]) -> str:
    bars = [(result, result.ratio) for result in results if not result.growth and result.ratio]
    left, width, step = 520, 320, 26
    unit, height = width / max(max(ratio, result.target or 0) for result, ratio in bars), step * len(bars) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {height}" font-family="sans-serif" font-size="13">',
        f'<rect width="900" height="{height}" fill="white"/>',
        f'<text x="{left}" y="22" font-weight="bold">Times faster than the best rival (│ target)</text>',
    ]
    for row, (result, ratio) in enumerate(bars):
        top, target = 36 + row * step, (result.target or 0) * unit
        colour = "#c9772b" if "missed" in result.verdict else "#2b7bba"
        parts += [
            f'<text x="{left - 10}" y="{top + 14}" text-anchor="end">{escape(result.title)}</text>',
            f'<rect x="{left}" y="{top}" width="{ratio * unit:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{left + max(ratio * unit, target) + 6:.0f}" y="{top + 14}">{ratio:.1f}×</text>',
            *([f'<rect x="{left + target - 1:.0f}" y="{top - 2}" width="2" height="22"/>'] if target else []),
        ]
    return "\n".join([*parts, "</svg>\n"])


def publish(result: Result, order: list[str]) -> None:
    kept = {each["name"]: Result(**each) for each in json.loads(PUBLISHED.read_text())} if PUBLISHED.exists() else {}
    kept[result.name] = result
    results = [kept[name] for name in order if name in kept]
    PUBLISHED.write_text("[\n" + ",\n".join(json.dumps(asdict(each), ensure_ascii=False) for each in results) + "\n]\n")
    CHART.write_text(chart(results))
    between = r"(?s)(?<=<!-- results -->\n).*?(?=<!-- end of results -->)"
    PAGE.write_text(re.sub(between, lambda _: table(results) + "\n", PAGE.read_text()))
