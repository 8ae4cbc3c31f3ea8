"""Repeated measurements: the systems take turns, and each figure is a median with its spread."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

Figures = dict[str, Any]


class Rounds:
    """Every system, measured once in each round. Every other round runs backwards, to even out a drift."""

    def __init__(self, systems: Mapping[str, Callable[[], Figures]], repeats: int) -> None:
        self._measured: dict[str, list[Figures]] = {name: [] for name in systems}
        for number in range(repeats):
            for name in list(systems)[:: -1 if number % 2 else 1]:
                self._measured[name].append(figures := systems[name]())
                print(f"  round {number + 1}, {name}: {describe(figures)}", file=sys.stderr, flush=True)

    def medians(self) -> dict[str, Figures]:
        """Each system's median figures. `spread` has the lowest and the highest of each."""
        summary = {}
        for name, rounds in self._measured.items():
            values = {part: [one[part] for one in rounds] for part in rounds[0]}
            spread = {part: [min(each), max(each)] for part, each in values.items()}
            summary[name] = {part: median(each) for part, each in values.items()} | {"spread": spread}
        return summary

    def ratio(self, part: str, one: str, other: str, **target: float) -> Figures:
        """A figure of one system over another's, taken within each round. The target is `least` or `most`."""
        pairs = zip(self._measured[one], self._measured[other], strict=True)
        return judged(f"{_words(part)}: {one} / {other}", [a[part] / b[part] for a, b in pairs], **target)

    def figure(self, part: str, name: str, **target: float) -> Figures:
        return judged(f"{_words(part)}: {name}", [one[part] for one in self._measured[name]], **target)


def judged(name: str, values: list[float], least: float | None = None, most: float | None = None) -> Figures:
    value, verdict = median(values), ""
    if least is not None:
        verdict = f"target {least:g} or more: {'met' if value >= least else 'MISSED'}"
    elif most is not None:
        verdict = f"target {most:g} or less: {'met' if value <= most else 'MISSED'}"
    return {"name": name, "value": value, "spread": [min(values), max(values)], "verdict": verdict}


def describe(figures: Figures) -> str:
    spread = figures.get("spread", {})
    return "; ".join(
        f"{_words(part)} {_number(value)}" + (_range(*spread[part]) if part in spread else "")
        for part, value in figures.items()
        if part != "spread"
    )


def show(row: Figures) -> None:
    for name, figures in row["systems"].items():
        print(f"  {name:30}{describe(figures)}")
    for ratio in row["ratios"]:
        print(
            f"  {ratio['name']:76}{_number(ratio['value']) + _range(*ratio['spread']):24}{ratio['verdict']}"
        )


def _words(part: str) -> str:
    return part.replace("_", " ")


def _range(lowest: float, highest: float) -> str:
    return f" ({_number(lowest)} to {_number(highest)})" if lowest != highest else ""


def _number(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
