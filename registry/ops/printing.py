"""The op behind `tp.debug_print`, and what keeps it from printing one value twice."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import Array
from tensorplay.graph.graph import append_node
from tensorplay.graph.modes import setting
from tensorplay.graph.node import Node
from tensorplay.graph.subgraphs import copy_node
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.text import printable
from tensorplay.graph.traversal import with_bodies
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind
from tensorplay.registry.parameters import TEXT

DEBUG_PRINT = "tensorplay.debug_print"


@dataclass
class Transcript:
    """What one run has printed. Each attempt at it comes to the same values in the same order."""

    # While this is set, nothing more is printed.
    is_closed: bool = False
    printed: int = 0
    reached: int = 0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Inside, only what no earlier attempt reached is printed."""
        self.reached = 0
        with setting(_transcript, self):
            yield

    def takes_next(self) -> bool:
        """Count the attempt's next value, and tell whether to print it."""
        self.reached += 1
        is_new = self.reached > self.printed
        self.printed += is_new
        return is_new and not self.is_closed


_transcript: ContextVar[Transcript | None] = ContextVar("transcript", default=None)


def _print(x: Array, label: str) -> Array:
    transcript = _transcript.get()
    if transcript is None or transcript.takes_next():
        # The label may come from a file, so it must not steer the terminal.
        shown = "\n".join(map(printable, label.split("\n")))
        separator = ":\n" if x.ndim > 1 else ": "
        print(f"{shown}{separator if label else ''}{x!s}", flush=True)
    return x


# As a movement it lets the masks of `where` through, so that printing changes no gradient.
debug_print: Builder = built_in(
    "debug_print",
    Kind.MOVEMENT,
    attrs={"label": TEXT},
    compute=_print,
    infer=lambda x, label: x,
    gradient=lambda node, grad: [grad],
    ordered=True,
    on_host=True,
)


def prints(node: Node) -> bool:
    """Whether the node, or one in its bodies, is a `debug_print`."""
    return any(each.op == DEBUG_PRINT for each in with_bodies([node]))


def recomputed(node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
    """`copy_node` for a node that the forward pass computes too. The copy prints nothing."""
    if node.op != DEBUG_PRINT:
        return copy_node(node, inputs, recomputed)
    specs = [y.spec for y in node.outputs]
    return append_node(current_graph(), "identity", inputs, specs, {}, model=node).outputs
