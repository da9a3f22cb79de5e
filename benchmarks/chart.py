"""Draw the speed-ups that the benchmarks have written with `--save`, with a dot for each case."""

import argparse
import sys
from operator import attrgetter
from pathlib import Path

import matplotlib
import numpy as np
import results
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

TIMES = "\N{MULTIPLICATION SIGN}"
# Under each heading, each series with what its cases are and what they are compared with.
SECTIONS = {
    "Scientific programs": {
        "science": ("float64 programs", "JAX"),
        "gradients": ("functions with their gradients", "the fastest peer"),
        "ode": ("fits of differential equations", "diffrax's fastest mode"),
        "sparse derivatives": ("sparse derivatives", "CasADi"),
    },
    "Networks": {
        "training": ("training steps", "the fastest peer"),
        "layers": ("layers", "PyTorch"),
        "published torch": ("runs of published networks", "PyTorch"),
        "published onnxruntime": ("runs of published networks", "ONNX Runtime"),
    },
    "Single operations": {
        "large": ("functions of large arrays", "NumPy, SciPy or PyTorch"),
        "batched": ("functions of batches", "NumPy, SciPy or PyTorch"),
        "small": ("functions of small arrays", "NumPy, SciPy or PyTorch"),
        "sparse products": ("sparse products", "SciPy"),
    },
}
FASTER, SLOWER, GREY = "#1f6fb2", "#d1571b", "#555555"
ROW_INCHES = 0.42
# A row with more dots than this gets small ones, spread over its height.
CROWD = 40


def shown(speed_up):
    return f"{speed_up:.{0 if speed_up >= 10 else 1 if speed_up >= 2 else 2}f}{TIMES}"


def write_beside(axes, side, y, text, **style):
    """Text in the left or the right margin, at the height of a row."""
    x, alignment = {"left": (-0.02, "right"), "right": (1.02, "left")}[side]
    axes.text(x, y, text, transform=axes.get_yaxis_transform(), ha=alignment, va="center", **style)


def draw_row(axes, y, found, cases, peer):
    speed_ups = np.array([result.speed_up for result in found])
    is_crowded, median = len(found) > CROWD, np.median(speed_ups)
    heights = y + is_crowded * np.random.default_rng(0).uniform(-0.27, 0.27, len(found))
    colours = np.where(speed_ups < 1, SLOWER, FASTER)
    axes.scatter(speed_ups, heights, 7 if is_crowded else 34, colours, alpha=0.65, linewidths=0)
    axes.vlines(median, y - 0.36, y + 0.36, "black", linewidth=1.4)
    write_beside(axes, "left", y - 0.18, f"{len(found)} {cases}")
    write_beside(axes, "left", y + 0.18, f"against {peer}", color=GREY, size="small")
    worst, losses = min(found, key=attrgetter("speed_up")), np.sum(speed_ups < 1)
    write_beside(axes, "right", y - 0.18, f"median {shown(median)}, {losses or 'none'} slower")
    lowest = f"lowest {shown(worst.speed_up)}: {worst.case}"
    write_beside(axes, "right", y + 0.18, lowest, color=GREY, size="small")


def draw_scale(axes, speed_ups):
    low, high = min(*speed_ups, 0.5) / 1.5, max(*speed_ups, 2) * 1.5
    steps = (step * 10.0**power for power in range(-4, 6) for step in (1, 3))
    ticks = [tick for tick in steps if low < tick < high]
    axes.set(xscale="log", xlim=(low, high), yticks=[])
    axes.set_xticks(ticks, [f"{tick:g}{TIMES}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(axis="x", color="#e3e3e3")
    axes.set_axisbelow(True)
    axes.axvspan(low, 1, color=SLOWER, alpha=0.07, linewidth=0)
    axes.axvline(1, color=GREY, linewidth=0.8)
    axes.spines[["left", "right", "top"]].set_visible(False)
    for text, x, alignment, colour in (
        ("slower", 0.9, "right", SLOWER),
        ("faster", 1.1, "left", FASTER),
    ):
        axes.text(x, 0, text, ha=alignment, va="center", color=colour)


def draw(measured):
    figure, y, drawn = Figure(), 0, []
    axes = figure.add_axes((0, 0, 1, 1))
    for heading, rows in SECTIONS.items():
        write_beside(axes, "left", y, heading, weight="bold", size="large")
        y += 0.9
        for series, (cases, peer) in rows.items():
            if found := [result for result in measured if result.series == series]:
                draw_row(axes, y, found, cases, peer)
                y, drawn = y + 1, drawn + found
            else:
                print(f"left out, for want of results: {cases}, against {peer}", file=sys.stderr)
    draw_scale(axes, [result.speed_up for result in drawn])
    machines = " and ".join(sorted({result.machine for result in drawn}))
    meaning = "The peer's time divided by TensorPlay's. A dot is one case, and a bar the median."
    axes.set_xlabel(f"{meaning}\nMeasured on {machines}")
    axes.set_ylim(y - 0.3, -0.5)
    figure.set_size_inches(4.4, ROW_INCHES * y)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file that was given to --save")
    parser.add_argument("picture", type=Path, help="its suffix chooses SVG or PNG")
    options = parser.parse_args()
    # With a fixed salt and no date, the same results give the same file.
    with matplotlib.rc_context({"font.size": 9, "svg.hashsalt": "", "savefig.dpi": 130}):
        figure = draw(results.load(options.results))
        figure.savefig(options.picture, bbox_inches="tight", metadata={"Date": None})


if __name__ == "__main__":
    main()
