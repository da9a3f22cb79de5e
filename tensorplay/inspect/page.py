"""A graph as one web page that needs no network. The folder viewer/ has the page's own parts."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import os
import tempfile
import webbrowser
from importlib.resources import files
from pathlib import Path
from string import Template

from tensorplay.graph.atomic import as_path, write_atomically
from tensorplay.graph.graph import Graph
from tensorplay.graph.text import printable
from tensorplay.inspect.viewer.data import page_data
from tensorplay.runtime.backend import Plan
from tensorplay.runtime.profile import Profile

# They share one scope, and the last one starts the page.
_SCRIPTS = (
    "text",
    "tree",
    "costs",
    "boxes",
    "layers",
    "layout",
    "camera",
    "drawing",
    "search",
    "panel",
    "actions",
    "controls",
)


def to_html(
    graph: Graph,
    *,
    title: str = "TensorPlay graph",
    profile: Profile | None = None,
    plan: Plan | None = None,
) -> str:
    """A self-contained page with the graph, to pan, zoom, search and fold.

    Parameters
    ----------
    graph
        The graph.
    title
        The page's heading.
    profile
        From `session.profile`. Nodes are shaded by their time, and host nodes are marked.
    plan
        From `session.plan`. Nodes are shaded by the memory that they hold at the peak, and those
        and host nodes are marked.

    Returns
    -------
    str
        The page's HTML.
    """
    data = json.dumps(page_data(graph, profile, plan), separators=(",", ":"))
    script = _script()
    return Template(_part("page/page.html")).substitute(
        title=html.escape(printable(str(title))),
        style=_part("page/style.css"),
        # With no "<" left, nothing in the data can end its element.
        data=data.replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def view(
    graph: Graph,
    path: str | os.PathLike[str] | None = None,
    *,
    profile: Profile | None = None,
    plan: Plan | None = None,
) -> Path:
    """Write `to_html` to `path`; or without one, to a temporary file that a browser opens.

    Parameters
    ----------
    graph
        The graph.
    path
        The file to write. No browser is opened if it is given.
    profile, plan
        A run's costs, by which the page shades its nodes. See `to_html`.

    Returns
    -------
    pathlib.Path
        The file.
    """
    page = to_html(graph, profile=profile, plan=plan)
    if path is None:
        return open_in_browser(page)
    write_atomically(as_path(path), [page.encode()])
    return as_path(path)


def open_in_browser(page: str) -> Path:
    """Write a page to a temporary file, and open that."""
    target = Path(tempfile.mkdtemp(prefix="tensorplay-"), "graph.html")
    write_atomically(target, [page.encode()])
    webbrowser.open(target.as_uri())
    return target


def _script() -> str:
    # The library's source map is not here, and a browser's tools would ask for it.
    library = _part("dagre/dagre.min.js").partition("//# sourceMappingURL")[0]
    own = (_part(f"page/{name}.js") for name in _SCRIPTS)
    return "\n".join([f"/* dagre\n{_part('dagre/LICENSE.txt')}*/", library, *own])


def _part(name: str) -> str:
    return files("tensorplay.inspect.viewer").joinpath(name).read_text("utf-8")
