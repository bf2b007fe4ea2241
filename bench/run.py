"""Runs the named benchmarks in figures/, or all of them, and prints a Markdown table."""

import importlib
import sys
from pathlib import Path

from benchmark import Figure


def number(value: float) -> str:
    return (
        f"{value:,.0f}"
        if abs(value) >= 100
        else f"{value:.2g}"
        if abs(value) < 1
        else f"{value:.1f}"
    )


def row(figure: Figure) -> str:
    goal = verdict = ""
    if figure.goal is not None:
        goal = f"{'≥' if figure.at_least else '≤'} {number(figure.goal)}"
        met = figure.value >= figure.goal if figure.at_least else figure.value <= figure.goal
        verdict = "met" if met else "MISSED"
    measured = f"{number(figure.value)} {figure.unit}"
    noise = f"± {number(figure.noise)}" if figure.noise else ""
    cells = (figure.what, measured, noise, goal, verdict, figure.note)
    return f"| {' | '.join(cells)} |"


def main() -> None:
    known = sorted(path.stem for path in (Path(__file__).parent / "figures").glob("[a-z]*.py"))
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"no benchmark is called {', '.join(unknown)}; there are {', '.join(known)}")
    print("| What | Measured | Noise | Goal | | Beside |\n|---|---|---|---|---|---|")
    for name in sys.argv[1:] or known:
        for figure in importlib.import_module(f"figures.{name}").measure():
            print(row(figure), flush=True)


if __name__ == "__main__":
    main()
