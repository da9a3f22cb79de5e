"""`tensorplay inspect`, `view` and `diff`, on graph files and ONNX models."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorplay import inspect
from tensorplay.graph.atomic import as_path, write_atomically
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.graph import Graph
from tensorplay.inspect.figures import sample_run
from tensorplay.inspect.page import open_in_browser
from tensorplay.inspect.stages import stage_listing
from tensorplay.session import Session

FORMATS: dict[str, Callable[..., str]] = {
    "html": inspect.to_html,
    "svg": inspect.to_svg,
    "dot": inspect.to_dot,
    "graphml": partial(inspect.to_graphml, bodies=True),
}


class Run(NamedTuple):
    """The run whose costs a page shows."""

    fetches: Sequence[str]
    sizes: Sequence[str]
    device: str
    is_timed: bool


def print_summary(
    file: str, fetches: Sequence[str], sizes: Sequence[str], device: str, form: str
) -> None:
    """The summary as "text" or "json", or for "source", the code that its run would compile."""
    found = inspect.summary(
        _load(file), fetches or None, sizes=dict(map(_size, sizes)), device=device
    )
    if form == "source":
        if found.plan is None:
            raise ArgumentError(found.note)
        if device == "reference":
            raise ArgumentError("the reference device generates no code; use cpu or opencl")
        print(found.plan.source)
    else:
        print(json.dumps(found.as_dict(), indent=2) if form == "json" else found)


def print_stage(
    file: str, fetches: Sequence[str], sizes: Sequence[str], device: str, stage: str
) -> None:
    """One stage of the compiler, for the run that the summary describes."""
    print(stage_listing(_load(file), stage, fetches or None, dict(map(_size, sizes)), device))


def write_view(file: str, output: str | None, form: str | None, run: Run | None = None) -> None:
    """Write a view to a file or to "-"; or with neither a file nor a format, open a browser."""
    is_for_browser = output is None and form is None and sys.stdout.isatty()
    suffix = Path(output or "").suffix.lower().lstrip(".")
    form = form or {"": "html", "htm": "html", "gv": "dot"}.get(suffix, suffix)
    if form not in FORMATS:
        raise ArgumentError(
            f"cannot tell a format from {output!r}; use one of {', '.join(FORMATS)}"
        )
    if run is not None and form != "html":
        raise ArgumentError(f"only the web page shows a plan or a profile, and not {form}")
    graph = _load(file)
    text = _page(graph, Path(file).name, run) if form == "html" else FORMATS[form](graph)
    if is_for_browser:
        print(open_in_browser(text))
        return
    if output in (None, "-"):
        sys.stdout.buffer.write(text.encode())
        return
    target = as_path(output)
    if os.path.exists(target) and os.path.samefile(target, as_path(file)):
        raise ArgumentError("the output would replace the graph file; name another")
    write_atomically(target, [text.encode()])


def print_diff(first: str, second: str) -> bool:
    """List the differences, and return whether there are any."""
    found = inspect.diff(_load(first), _load(second))
    print(found)
    return bool(found)


def _page(graph: Graph, title: str, run: Run | None) -> str:
    if run is None:
        return inspect.to_html(graph, title=title)
    sample, note = sample_run(graph, run.fetches or None, dict(map(_size, run.sizes)), run.device)
    if sample is None:
        raise ArgumentError(note)
    if not run.is_timed:
        return inspect.to_html(graph, title=title, plan=sample.plan)
    # An array of integers is likely to hold indices, and 0 fits every table.
    indices = {
        x: np.zeros_like(v) for x, v in sample.feeds.items() if x.dtype.kind in "iu" and x.ndim
    }
    with Session(graph, run.device) as session:
        profile = session.profile(sample.fetches, sample.feeds | indices)
    return inspect.to_html(graph, title=title, plan=sample.plan, profile=profile)


def _load(file: str) -> Graph:
    if Path(file).suffix.lower() != ".onnx":
        return Graph.load(file)
    from tensorplay.onnx.loading import load

    return load(file).graph


def _size(text: str) -> tuple[str | None, int]:
    name, _, number = text.rpartition("=")
    if not (number.isdecimal() and len(number) < 16):
        raise ArgumentError(f"a size is a number, or NAME=NUMBER, not {text!r}")
    return name or None, int(number)
