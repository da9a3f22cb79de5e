"""Editing graphs. An edit builds new nodes, and leaves the old ones as they were."""

from tensorplay.rewrite.extracting import extract
from tensorplay.rewrite.importing import import_graph
from tensorplay.rewrite.replacing import replace
from tensorplay.rewrite.transforming import transform

__all__ = ["extract", "import_graph", "replace", "transform"]
