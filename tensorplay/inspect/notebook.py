"""How a graph shows itself in a notebook."""

import html
from importlib.util import find_spec

from tensorplay.graph.graph import Graph
from tensorplay.graph.traversal import with_bodies
from tensorplay.inspect.export import to_svg
from tensorplay.inspect.page import to_html

# Past this, Graphviz is slow and its picture too large to read.
_LARGEST_PICTURE = 150


def pictures(graph: Graph) -> dict[str, str]:
    """By media type: a still picture of a small graph, and else the viewer in a frame."""
    if find_spec("pygraphviz") and len(list(with_bodies(graph.nodes))) <= _LARGEST_PICTURE:
        return {"image/svg+xml": to_svg(graph)}
    page = html.escape(to_html(graph))
    style = "width: 100%; height: 600px; border: 1px solid #ccc"
    return {
        "text/html": f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
    }
