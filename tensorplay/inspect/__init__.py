"""Looking at graphs and their gradients."""

from tensorplay.inspect.differences import diff
from tensorplay.inspect.export import to_dot, to_graphml, to_networkx, to_svg
from tensorplay.inspect.figures import summary
from tensorplay.inspect.gradients import explain_gradient
from tensorplay.inspect.page import to_html, view

__all__ = [
    "diff",
    "explain_gradient",
    "summary",
    "to_dot",
    "to_graphml",
    "to_html",
    "to_networkx",
    "to_svg",
    "view",
]
