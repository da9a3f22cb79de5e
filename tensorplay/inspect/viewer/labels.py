"""Short texts for nodes."""

import re

from tensorplay.graph.node import Node
from tensorplay.graph.text import printable
from tensorplay.registry.attributes import DIMENSION_SIZE

# Python calls these unprintable, and a page needs them: the joiners within an emoji or a word, and
# the ideographic space.
_KEPT = re.compile("([\u200c\u200d\u3000])")


def short_name(node: Node) -> str:
    """The last part of the node's name, without the suffix that PyTorch's ONNX files give all."""
    return (node.name.rpartition("/")[2] or node.name).removesuffix("_output_0") or node.name


def dimension_name(node: Node) -> str:
    """The name of the dimension whose size the node is, or "" if it is not such a size."""
    size = node.inputs[0].shape[node.attrs["axis"]] if node.op == DIMENSION_SIZE else None
    return size if isinstance(size, str) else ""


def dimensions_text(node: Node) -> str:
    """The shape of the node's output, with its type if that is not the usual one."""
    y, *others = node.outputs
    if others:
        return f"{len(node.outputs)} outputs"
    sizes = ", ".join("?" if size is None else str(size) for size in y.shape)
    return f"{y.dtype} " * (y.dtype != "float32") + (f"[{sizes}]" if y.ndim else "scalar")


def shown(text: str) -> str:
    """`text` with escapes for what a page cannot show."""
    if text.isprintable():
        return text
    parts = _KEPT.split(text)
    return "".join(part if _KEPT.match(part) else printable(part) for part in parts)


def cut(text: str, length: int) -> str:
    """`text`, or if it is too long, its start up to a space, and a mark of what is left out."""
    if len(text) <= length:
        return text
    start = text[:length].rpartition(" ")[0] or text[:length]
    return f"{start} … ({len(text) - len(start):,} more characters)"
