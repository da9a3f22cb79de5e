"""What has been released stays: every public name and signature is pinned in a snapshot.

`make snapshots` writes it again. A line may be added, or gain an optional
argument, but a program that used the old line must keep working.
"""

import argparse
import dataclasses
import inspect
import re
from types import MethodType, ModuleType

from support import BUILT_IN_OPS, TESTS

import tensorplay as tp
from tensorplay.cli.main import _parser
from tensorplay.graph.node import Node
from tensorplay.runtime import backend as base
from tensorplay.runtime import profile
from tensorplay.stats.families import Family

SNAPSHOT = TESTS / "released" / "names.txt"
# Users get these from functions, and never call their classes.
RETURNED = [Node, base.Plan, base.PlannedKernel, base.PlannedTransfer, base.Held]
RETURNED += [profile.Profile, profile.ProfiledKernel, profile.SlowSpot]
INTERNAL = {"tp.Tensor.position", "tp.Tensor.spec"}
INTERNAL |= {f"{n}.{x}" for n in ("Node", "tp.Node") for x in ("aggregates", "origin", "serial")}


class Shown(str):
    __repr__ = str.__str__


def signature(function):
    """Without annotations, which no caller depends on."""
    try:
        found = inspect.signature(function)
    except ValueError:
        return ""

    def bare(parameter):
        default = parameter.default
        if default is not parameter.empty and re.search("<| at 0x", repr(default)):
            default = Shown(getattr(default, "__name__", "..."))
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [bare(p) for p in found.parameters.values()]
    return str(inspect.Signature(parameters))


def members(kind, name):
    """Those that the library defines, and that no public base class has listed."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    own = {field.name for field in fields}
    for owner in kind.__mro__:
        if owner is not kind and owner in (tp.Tensor, tp.nn.Module):
            break
        if owner.__module__.startswith("tensorplay"):
            own |= set(vars(owner))
    for member in sorted(own):
        if not member.startswith("_") and f"{name}.{member}" not in INTERNAL:
            value = getattr(kind, member, None)
            if inspect.isfunction(inspect.getattr_static(kind, member, None)):
                value = MethodType(value, kind)  # Bound, since its first parameter may be `x`.
            yield f"{name}.{member}{signature(value) if inspect.isroutine(value) else ''}"


def names_in(module, prefix):
    for name in sorted(module.__all__):
        value, path = getattr(module, name), f"{prefix}.{name}"
        if isinstance(value, ModuleType):
            yield from names_in(value, path)
        else:
            is_called = callable(value) and value not in RETURNED
            is_called = is_called and not isinstance(value, Family)  # Its call only gives advice.
            yield path + (signature(value) if is_called else "")
            if inspect.isclass(value):
                yield from members(value, path)
            elif isinstance(value, Family):
                methods = sorted(item for item in vars(value).items() if item[0][0] != "_")
                yield from (f"{path}.{key}{signature(method)}" for key, method in methods)


def flags_of(parser, prefix):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from flags_of(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {' '.join(action.option_strings) or action.dest.upper()}"


def surface():
    return [
        *names_in(tp, "tp"),
        *(line for kind in RETURNED for line in members(kind, kind.__name__)),
        *flags_of(_parser(), "tensorplay"),
        # Graph files hold these.
        *sorted(f"op {op.name}" for op in BUILT_IN_OPS),
    ]


def test_the_public_surface_is_the_snapshot():
    pinned, present = set(SNAPSHOT.read_text().splitlines()), set(surface())
    assert sorted(pinned - present) == [], "programs may depend on these"
    assert sorted(present - pinned) == [], "if these are meant to be public, write the snapshot"


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(surface()) + "\n")
