"""`tensorplay ops`."""

import dataclasses
import json
import textwrap
from collections.abc import Sequence
from typing import Any

import tensorplay as tp
from tensorplay.graph.errors import ArgumentError, UnknownNameError
from tensorplay.graph.text import printable, table
from tensorplay.inspect.catalogue import Entry, entries, entry_of
from tensorplay.registry.op import Op
from tensorplay.registry.table import all_ops, find_op, has_op

_LONGEST_CELL = 100
# On the reference page, that is eight full lines.
_LONGEST_FORMULA = 800


def print_ops(name: str | None, status: str | None, provider: str | None, form: str) -> None:
    """The catalogue, or one op, as "text", "json" or "markdown"."""
    if name is not None and (status or provider):
        raise ArgumentError("give a name or filters, not both")
    found = entries(status, known_provider(provider)) if name is None else [entry_of(resolve(name))]
    if form == "json":
        records = list(map(_record, found))
        print(json.dumps(records if name is None else records[0], indent=2))
    elif form == "markdown":
        print(reference_page(found), end="")
    elif name is None:
        print(
            table(
                [("op", "status", "provider", "formula"), *(row for e in found for row in _rows(e))]
            )
        )
    else:
        print(_details(found[0]))


def resolve(name: str) -> Op:
    """An op by its name, by NumPy's name for it, or by the start of its name."""
    function = getattr(tp, name, None) if name in tp.__all__ else None
    for candidate in (name, getattr(function, "__name__", None)):
        if candidate is not None and has_op(candidate):
            return find_op(candidate)
    close = [
        op for op in all_ops() if name and name in (op.name[: len(name)], op.bare_name[: len(name)])
    ]
    if len(close) == 1:
        return close[0]
    advice = (
        f"it could be {', '.join(op.name for op in close)}"
        if close
        else "`tensorplay ops` lists them"
    )
    if function is not None and not close:
        advice = f"tp.{name} is made of other ops, which `tensorplay ops` lists"
    raise UnknownNameError(f"there is no op named {name!r}; {advice}")


def reference_page(found: Sequence[Entry]) -> str:
    """The entries as the manual's page."""
    introduction = (
        "Generated from the registry by `tensorplay ops --markdown`. In each formula, `y` is the "
        "op's output and `g` the gradient that arrives there; broadcasting is undone afterwards. "
        "Attributes and bodies are those of an example. Ops run as generated kernels unless noted."
    )
    sections = ["# Op reference", textwrap.fill(introduction, 100)]
    for entry in found:
        notes = [
            entry.reason and f"Non-differentiable: {entry.reason}.",
            entry.status == "missing" and "No gradient is registered.",
            entry.kinks and f"Without a derivative: {entry.kinks}.",
            entry.devices != "generated kernels" and f"Runs as {entry.devices}.",
            entry.kernels and f"Its own kernels come first on {' and '.join(entry.kernels)}.",
        ]
        formulas = "\n".join(
            f"{label} {_readable(text, entry)}" for label, text in _formulas(entry)
        )
        sections += [f"## {entry.name}", f"```text\n{formulas}\n```", " ".join(filter(None, notes))]  # type: ignore[arg-type]
    return "\n\n".join(filter(None, sections)) + "\n"


def _readable(formula: str, entry: Entry) -> str:
    if len(formula) <= _LONGEST_FORMULA:
        return formula
    return f"(too long to read here; `tensorplay ops {entry.name}` prints it)"


def known_provider(provider: str | None) -> str | None:
    """`provider`, if it is None or some op is from it."""
    providers = sorted({op.provider for op in all_ops()})
    if provider is not None and provider not in providers:
        raise UnknownNameError(
            f"no op is from {provider!r}; the providers are {', '.join(providers)}"
        )
    return provider


def _record(entry: Entry) -> dict[str, Any]:
    return dataclasses.asdict(entry) | {"source": str(entry.source)}


def _formulas(entry: Entry) -> list[tuple[str, str]]:
    backward = zip(entry.inputs, entry.backward, strict=False)
    return [("y =", entry.forward), *((f"grad {name} =", text) for name, text in backward)]


def _rows(entry: Entry) -> list[tuple[str, ...]]:
    lines = [f"{label} {text}" for label, text in _formulas(entry)]
    lines += [f"({entry.reason})"] * bool(entry.reason)
    lines += [f"(kernels on {', '.join(entry.kernels)})"] * bool(entry.kernels)
    cells = [
        line if len(line) <= _LONGEST_CELL else line[: _LONGEST_CELL - 3] + "..." for line in lines
    ]
    return [
        (entry.name, entry.status, entry.provider, cells[0]),
        *(("", "", "", cell) for cell in cells[1:]),
    ]


def _details(entry: Entry) -> str:
    (_, forward), *backward = _formulas(entry)
    rows = [
        ("status", entry.status + f": {entry.reason}" * bool(entry.reason)),
        ("forward", f"y = {forward}"),
        *(("" if i else "backward", f"{label} {text}") for i, (label, text) in enumerate(backward)),
        *[("at kinks", entry.kinks or "no convention is declared; the formula holds")]
        * bool(backward),
        *[("kernels", f"{', '.join(entry.kernels)}; calls that they decline run as below")]
        * bool(entry.kernels),
        ("devices", f"cpu, opencl: {entry.devices}; reference: NumPy"),
        ("provider", entry.provider),
        ("declared at", str(entry.source)),
    ]
    return f"{printable(entry.signature)}\n{table(rows, indent='  ')}"
