"""The numbered names that a model gets when it is built again in one graph.

The first `Net()` has the variable `head.weight`, the second `head.weight_1`, and so on. Checkpoints
go by name, so a program that builds the model a different number of times reads another copy.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypeAlias

from tensorplay.graph.shapes import Shape

Shapes: TypeAlias = Mapping[str, Shape]

_NUMBERED = re.compile(r"(.+)_([1-9][0-9]*)", re.DOTALL)


def unread_copies(stored: Shapes, wanted: Shapes, in_graph: Collection[str]) -> list[str]:
    """The names in a file that are numbered copies of wanted ones, and that the graph lacks.

    A graph that has the numbered variable too, as one with a teacher and a student does, is built
    like the one that was saved, so each of its models finds its own values.
    """
    shapes: defaultdict[str, set[Shape]] = defaultdict(set)
    for name, shape in wanted.items():
        for base in _bases(name, in_graph):
            shapes[base].add(shape)
    by_number: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    for name, shape in stored.items():
        match = _NUMBERED.fullmatch(name)
        if match and name not in in_graph and match[1] in shapes:
            by_number[match[2]][name] = shape in shapes[match[1]]
    # Different models share paths too, such as `0.weight`. Any other shape rules a copy out.
    return sorted(name for fits in by_number.values() if all(fits.values()) for name in fits)


def has_numbered_copy(names: Collection[str], present: Collection[str]) -> bool:
    """Whether any of `names` is a numbered copy of a name that is `present`."""
    return any(len(_bases(name, present)) > 1 for name in names)


def _bases(name: str, present: Collection[str]) -> list[str]:
    """The names to which a copy would add a number: its own, and the one that it is a copy of.

    A number is added only to a name that is taken, so `gamma_1` without a `gamma` is no copy.
    """
    match = _NUMBERED.fullmatch(name)
    return [name, match[1]] if match and match[1] in present else [name]
