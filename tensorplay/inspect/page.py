"""A graph as one web page that needs no network. The folder viewer/ has the page's own parts."""

import base64
import hashlib
import html
import json
import linecache
import sys
import tempfile
import webbrowser
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from tensorplay.graph.atomic import as_path, write_atomically
from tensorplay.graph.graph import Graph
from tensorplay.graph.source import Source
from tensorplay.graph.text import printable
from tensorplay.inspect.catalogue import entry_of
from tensorplay.inspect.nodes import COLOURS, node_text, nodes_of, placed, role_of, specs_text
from tensorplay.registry.op import Op
from tensorplay.registry.table import op_of

_SCRIPTS = ("tree.js", "layout.js", "drawing.js", "panel.js", "main.js")
_LONGEST_FORMULA = 600


def to_html(graph: Graph, *, title: str = "TensorPlay graph") -> str:
    """A self-contained page with the graph, to pan, zoom, search and fold."""
    folder = files("tensorplay.inspect") / "viewer"
    script = "\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    # With no "<" left, nothing in the data can end its element.
    data = json.dumps(_page_data(graph), separators=(",", ":")).replace("<", "\\u003c")
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        title=html.escape(printable(str(title))),
        style=(folder / "style.css").read_text("utf-8"),
        data=data,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def view(graph: Graph, path: Any = None) -> Path:
    """Write `to_html` to `path`; or without one, to a temporary file that a browser opens."""
    page = to_html(graph).encode()
    target = (
        Path(tempfile.mkdtemp(prefix="tensorplay-"), "graph.html")
        if path is None
        else as_path(path)
    )
    write_atomically(target, [page])
    if path is None:
        webbrowser.open(target.as_uri())
    return target


def _page_data(graph: Graph) -> dict[str, Any]:
    items = list(placed(nodes_of(graph)))
    numbers = {item.node: number for number, item in enumerate(items)}
    sources = {source: i for i, source in enumerate(dict.fromkeys(node.source for node in numbers))}
    loaded = {
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    }
    rules = {op: number for number, op in enumerate(dict.fromkeys(map(op_of, numbers)))}
    nodes = [
        {
            "name": printable(node.name),
            "path": list(map(printable, path)),
            "op": node.op,
            "rule": rules[op_of(node)],
            "role": role_of(node),
            "shape": printable(specs_text(node)),
            "formula": printable(node_text(node)[:_LONGEST_FORMULA]),
            "source": sources[node.source],
            "inputs": [numbers[x.node] for x in node.inputs],
            "results": [numbers[y.node] for body in node.subgraphs for y in body.results],
            "forward": numbers.get(node.gradient_of) if node.gradient_of else None,
            "device": node.device,
            "noGrad": node.no_grad,
        }
        for node, path in items
    ]
    return {
        "nodes": nodes,
        "sources": [[printable(str(source)), _line_text(source, loaded)] for source in sources],
        "rules": list(map(_rule, rules)),
        "colours": COLOURS,
    }


def _line_text(source: Source, loaded: set[Any]) -> str:
    """Only of this program's own code: a graph file could name any file on the disk."""
    is_own = source.file in loaded or source.file in linecache.cache
    return linecache.getline(source.file, source.line).strip() if is_own else ""


def _rule(op: Op) -> list[str]:
    entry = entry_of(op)
    if entry.status != "differentiable":
        return [f"none: {entry.reason or 'no rule is registered'}"]
    terms = (f"for {x}: {text}" for x, text in zip(entry.inputs, entry.backward, strict=True))
    return [line[:_LONGEST_FORMULA] for line in (f"y = {entry.forward}", *terms)]
