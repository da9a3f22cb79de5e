"""How a graph shows itself in a notebook."""

import html
import re
from importlib.util import find_spec

from tensorplay.graph.graph import Graph
from tensorplay.graph.traversal import with_bodies
from tensorplay.inspect.export import to_svg
from tensorplay.inspect.page import to_html

# Past this, Graphviz is slow and its picture too large to read.
_LARGEST_PICTURE = 150
# In points. JupyterLab does not shrink a picture, and shows only the empty corner of a wide one.
_WIDEST_PICTURE = 650


def pictures(graph: Graph) -> dict[str, str]:
    """By media type: a still picture of a small graph, and the viewer unless that picture fits.

    A notebook that is given both shows the viewer.
    """
    if not find_spec("pygraphviz") or len(list(with_bodies(graph.nodes))) > _LARGEST_PICTURE:
        return {"text/html": _framed_viewer(graph)}
    picture = to_svg(graph)
    if int(re.findall(r'<svg width="(\d+)', picture)[0]) <= _WIDEST_PICTURE:
        return {"image/svg+xml": picture}
    return {"image/svg+xml": picture, "text/html": _framed_viewer(graph)}


def _framed_viewer(graph: Graph) -> str:
    style = "width: 100%; height: 700px; box-sizing: border-box; border: 1px solid #ccc"
    page = html.escape(to_html(graph))
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
