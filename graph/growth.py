"""Noticing a loop that builds nodes as well as running them."""

import warnings
from collections import Counter

from tensorplay.graph.graph import Graph
from tensorplay.graph.source import Source

# More than trying things out at a prompt comes to, and few enough to come early in a loop.
_PATIENCE = 40


class GrowthWatch:
    """Warns once, when one line has added to a graph before many of a session's runs."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._length = graph, len(graph)
        self._times: Counter[Source] | None = Counter()

    def note_run(self) -> None:
        """Count the lines that have built nodes since the last run."""
        start, self._length, times = self._length, len(self._graph), self._times
        if self._length <= start or times is None:
            return
        for line in dict.fromkeys(node.source for node in self._graph._nodes_from(start)):
            times[line] += 1
            if times[line] == _PATIENCE:
                self._times = None
                message = (
                    f"the graph keeps growing: {line} has added nodes before {_PATIENCE} runs, "
                    "which takes ever more memory, and time to plan each run. Build the nodes once "
                    "before the loop, and feed what changes; graph.finalize() makes this an error"
                )
                warnings.warn_explicit(message, UserWarning, *line)
                return
