"""What a Python function can reach without being given it, and what has changed there since.

What its code names is followed however much lies beside it. Anything else, such as the rows of a
data set, is followed only within an allowance, so that the cost does not grow with the data.
"""

import gc
import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorplay.autograd import places
from tensorplay.autograd.mentions import mentions_of
from tensorplay.autograd.places import ABSENT, Place
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.graph import Graph
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor

# How many objects are looked into that the code does not name.
_ALLOWANCE = 2000
# Passing over this many numbers or arrays costs about as much as looking into one object.
_SKIPS_PER_OBJECT = 32
# An object of up to this many parts is looked through before it is opened.
_SMALL = 64
# A larger array is told from another by this many of its elements, evenly spaced.
_SAMPLE_SIZE = 4096
_SCALARS = (int, float, complex, str, type(None), np.generic)
# What these hold as arguments counts as named, since a parameter takes each.
_ARGUMENTS = frozenset({"__defaults__", "__kwdefaults__", "args", "keywords"})


class Certainty(IntEnum):
    """How surely the code reads a place. That of a path is the weakest along it."""

    UNNAMED = 0
    # An item of a named container, which the code may index or loop over.
    LISTED = 1
    NAMED = 2


@dataclass(frozen=True)
class Plain:
    """What a number, a text, an array or a tuple of numbers was."""

    summary: Hashable


class _Edge(NamedTuple):
    place: Place
    certainty: Certainty
    # A number stands for the holder that has it.
    target: Tensor | Plain | int


class Change(NamedTuple):
    """A place that holds something else than it did."""

    path: str
    place: Place
    certainty: Certainty
    old: Tensor | Plain
    # None for anything that is neither.
    new: Tensor | Plain | None


@dataclass(frozen=True)
class Reach:
    """What could be reached from some roots at one time."""

    roots: Sequence[object]
    # Each with the highest certainty of any path to it.
    tensors: Mapping[Tensor, Certainty]
    # The attributes that the code reads, and the attributes and variables that it assigns.
    attributes: frozenset[Hashable]
    assigned: frozenset[Hashable]
    edges: Mapping[int, Sequence[_Edge]]

    def changes(self) -> list[Change]:
        """Follow the recorded paths again, and report the places whose contents differ."""
        found: list[Change] = []
        pending: deque[tuple[int, object, Certainty, _Path]] = deque(
            [(0, self.roots, Certainty.NAMED, None)]
        )
        seen: dict[tuple[int, int, Certainty], object] = {}
        while pending:
            number, holder, so_far, path = pending.popleft()
            for place, certainty, old in self.edges.get(number, ()):
                item, certainty = places.read(holder, place), min(certainty, so_far)
                if item is old or item is ABSENT:
                    continue
                if not isinstance(old, int):
                    new = item if isinstance(item, Tensor) else as_plain(item)
                    if not (isinstance(old, Plain) and isinstance(new, Plain) and old == new):
                        found.append(Change(_text((path, place)), place, certainty, old, new))
                elif (old, id(item), certainty) not in seen:
                    seen[old, id(item), certainty] = item
                    pending.append((old, item, certainty, (path, place)))
        return found


def reach_of(*roots: object) -> Reach:
    """Search from functions, or from anything that holds tensors."""
    code = _Code()
    while True:  # A function that is found late may name what was passed over before.
        count, search = len(code.known), _Search(roots, code)
        if len(code.known) == count:
            break
    search.spend_allowance()
    names = frozenset(code.attributes), frozenset(code.assigned)
    return Reach(roots, search.tensors, *names, search.useful_edges())


def as_plain(value: object) -> Plain | None:
    """A record of a value that a gradient would take as a constant."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        # An odd stride does not keep to one column of a matrix whose width is a power of two.
        sample = np.asarray(value).flat[:: (value.size // _SAMPLE_SIZE) | 1]
        return Plain((value.dtype, value.shape, hash(sample.tobytes())))
    is_shape = type(value) is tuple and len(value) <= 64
    items = value if is_shape and isinstance(value, tuple) else [value]
    return Plain(fingerprint(value)) if all(isinstance(x, _SCALARS) for x in items) else None


_Path: TypeAlias = "tuple[_Path, Place] | None"


def _text(path: _Path) -> str:
    texts = []
    while path is not None:
        path, place = path
        texts.append(str(place))
    return "".join(reversed(texts[:-1])).lstrip(".")  # The last only chooses a root.


class _Code:
    """What the user's functions that have been found mention. Dicts keep the search in order."""

    def __init__(self) -> None:
        self.known: set[CodeType] = set()
        self.attributes: dict[str, None] = {}
        self.texts: dict[str, None] = {}
        self.subscripts: defaultdict[Hashable, dict[int, None]] = defaultdict(dict)
        self.assigned: set[str] = set()
        self._users_package: str | None = None

    def is_users(self, module: object) -> bool:
        """Whether a module is the program's, or in the package of the first function found."""
        package = str(module).partition(".")[0]
        return package != "tensorplay" and (
            package == self._users_package or not places.is_installed(package)
        )

    def add(self, function: FunctionType) -> None:
        module = function.__globals__.get("__name__")
        if self._users_package is None and not _is_ours(module):
            self._users_package = str(module).partition(".")[0]
        if function.__code__ in self.known or not self.is_users(module):
            return
        self.known.add(function.__code__)
        mentions = mentions_of(function.__code__)
        self.attributes.update(dict.fromkeys(mentions.attributes + mentions.texts))
        self.texts.update(dict.fromkeys(mentions.texts))
        self.assigned.update(mentions.assigned)
        for name, key in mentions.subscripts:
            self.subscripts[name][key] = None


class _Holder(NamedTuple):
    number: int
    value: object
    certainty: Certainty
    # The place that it was found in, and the attributes that lead to that.
    place: Place
    trail: tuple[Hashable, ...]


_Entry: TypeAlias = tuple[Place, Certainty, object]


class _Search:
    """A search from some roots. The constructor follows every place that the code names."""

    def __init__(self, roots: Sequence[object], code: _Code) -> None:
        self.tensors: dict[Tensor, Certainty] = {}
        self._code, self._allowance = code, _ALLOWANCE
        self._edges: list[list[_Edge]] = [[]]
        # The holders are kept, so that no other object takes the identity of one.
        self._seen: dict[int, _Holder] = {}
        self._pending: deque[_Holder] = deque()
        self._postponed: list[tuple[int, int, int, _Holder, Iterable[_Entry]]] = []
        self._order = itertools.count()
        self._root_ids = set(map(id, roots))
        top = _Holder(0, roots, Certainty.NAMED, Place("item", 0), ())
        self._take(top, ((Place("item", i), Certainty.NAMED, root) for i, root in enumerate(roots)))
        self._follow_names()

    def spend_allowance(self) -> None:
        """Small holders go first, so that a large one cannot hide what lies beside it."""
        while self._postponed and self._allowance > 0:
            *_, holder, entries = heapq.heappop(self._postponed)
            count = len(self._edges)
            self._take(holder, itertools.islice(entries, _ALLOWANCE))
            self._allowance -= len(self._edges) - count
            self._follow_names()

    def useful_edges(self) -> dict[int, list[_Edge]]:
        """The edges that lead to a tensor or a plain value. The rest would only take memory."""
        parents: dict[int, list[int]] = defaultdict(list)
        pending: list[int] = []
        for number, edges in enumerate(self._edges):
            for _, _, target in edges:
                (parents[target] if isinstance(target, int) else pending).append(number)
        useful = set()
        while pending:
            useful.add(number := pending.pop())
            pending += parents.pop(number, ())
        return {
            number: [
                edge
                for edge in self._edges[number]
                if not isinstance(edge.target, int) or edge.target in useful
            ]
            for number in useful
        }

    def _take(self, holder: _Holder, entries: Iterable[_Entry]) -> None:
        edges = self._edges[holder.number]
        for place, own, item in entries:
            certainty = min(own, holder.certainty)
            if item is ABSENT:
                continue
            if isinstance(item, Tensor):
                self.tensors[item] = max(certainty, self.tensors.get(item, certainty))
                edges.append(_Edge(place, own, item))
            elif (
                certainty is Certainty.NAMED and place.kind != "part" and (plain := as_plain(item))
            ):
                edges.append(_Edge(place, own, plain))
            elif (
                certainty is Certainty.NAMED
                or id(item) in self._seen
                or self._is_worth_opening(item)
            ):
                found = self._seen.get(id(item)) or self._add(item, certainty, place, holder)
                edges.append(_Edge(place, own, found.number))
                # These go by the name of the place, and one container may be in several.
                if certainty and place.key in self._code.subscripts:
                    keys = [Place("item", key) for key in self._code.subscripts[place.key]]
                    self._take(found, ((k, Certainty.NAMED, places.read(item, k)) for k in keys))

    def _add(self, item: object, certainty: Certainty, place: Place, parent: _Holder) -> _Holder:
        trail = (*parent.trail, place.key) if place.kind == "attribute" else parent.trail
        found = self._seen[id(item)] = _Holder(
            len(self._edges), item, certainty, place, trail[-16:]
        )
        self._edges.append([])
        self._pending.append(found)
        return found

    def _is_worth_opening(self, item: object) -> bool:
        """False for a small object without a tensor, which the collector can tell quickly."""
        if self._allowance <= 0:
            return False
        inside = [item]
        for each in inside:
            kind = type(each)
            if issubclass(kind, Tensor):
                return True
            if issubclass(kind, type | ModuleType):
                continue
            if len(inside) > _SMALL or places.length_of(each) > _SMALL:
                self._allowance -= _SMALL // 4
                return True
            inside += filter(gc.is_tracked, gc.get_referents(each))
        self._allowance -= len(inside)
        return False

    def _postpone(
        self, holder: _Holder, certainty: Certainty, size: int, entries: Iterable[_Entry]
    ) -> None:
        if size:
            rank = -min(certainty, holder.certainty), size, next(self._order)
            heapq.heappush(self._postponed, (*rank, holder, entries))

    def _follow_names(self) -> None:
        while self._pending:
            holder = self._pending.popleft()
            if isinstance(holder.value, Graph | Node):
                continue
            if isinstance(holder.value, FunctionType):
                self._open_function(holder, holder.value)
            if parts := places.parts_of(holder.value):
                self._take(holder, ((place, Certainty.NAMED, part) for place, part in parts))
            if base := places.container_type(holder.value):
                self._open_container(holder, base)
            if base is not type(holder.value):
                self._open_attributes(holder)

    def _open_function(self, holder: _Holder, function: FunctionType) -> None:
        if holder.certainty:
            self._code.add(function)
        module, scope = function.__globals__.get("__name__"), function.__globals__
        cells = places.cells_of(function)
        names = () if _is_ours(module) else mentions_of(function.__code__).global_names
        others = {name: scope[name] for name in names if name in scope} | cells
        # Of a library's function, only what it wraps is surely read.
        is_users = self._code.is_users(module)
        named = others if is_users else {k: x for k, x in cells.items() if callable(x)}
        self._divide(holder, {Place("variable", k): x for k, x in others.items()}, named)

    def _open_attributes(self, holder: _Holder) -> None:
        value, names = holder.value, self._code.attributes
        if isinstance(value, ModuleType | type):
            module = vars(value).get("__name__" if isinstance(value, ModuleType) else "__module__")
            if holder.certainty and self._code.is_users(module):
                self._open_namespaces(holder, places.classes_of(value), [vars(value)])
            return
        own = places.own_attributes(value)
        if holder.certainty:
            self._open_namespaces(holder, places.classes_of(value), [], hidden=own)
        if len(own) > _ALLOWANCE:
            kept = itertools.chain(names, itertools.islice(own, _ALLOWANCE))
            own = {key: own[key] for key in kept if key in own}
        # A name that leads to itself, like a list's `next`, could lead through any amount.
        named = [key for key in own if key in names and key not in holder.trail]
        self._divide(holder, {Place("attribute", k): x for k, x in own.items()}, named)

    def _open_namespaces(
        self,
        holder: _Holder,
        classes: Sequence[type],
        spaces: list[Mapping[str, object]],
        hidden: Iterable[Hashable] = (),
    ) -> None:
        """Of classes and modules, which hold all of a program, only what is named."""
        spaces += [vars(each) for each in classes if self._code.is_users(each.__module__)]
        if not spaces:
            return
        names = [*self._code.attributes, *["__call__"] * (id(holder.value) in self._root_ids)]
        found = {k: space[k] for space in reversed(spaces) for k in names if k in space}
        entries = (
            (Place("attribute", k), Certainty.NAMED, found[k]) for k in found if k not in hidden
        )
        self._take(holder, entries)

    def _divide(
        self, holder: _Holder, held: Mapping[Place, object], named: Iterable[Hashable]
    ) -> None:
        """Follow the named places now, and the others later."""
        now, later = [], []
        for place, item in held.items():
            if holder.certainty and place.key in named:
                now.append((place, Certainty.NAMED, item))
            elif gc.is_tracked(item):
                is_read = place.kind == "attribute" and place.key in self._code.attributes
                later.append((place, Certainty.NAMED if is_read else Certainty.UNNAMED, item))
        self._take(holder, now)
        surest = max((certainty for _, certainty, _ in later), default=Certainty.UNNAMED)
        self._postpone(holder, surest, len(later), later)

    def _open_container(self, holder: _Holder, base: type) -> None:
        value, code = holder.value, self._code
        length, keys, items = places.contents_of(value, base)
        if holder.place.kind == "part" and holder.place.key in _ARGUMENTS:
            pairs = zip(keys, items, strict=True)
            self._take(holder, [(Place("item", key), Certainty.NAMED, item) for key, item in pairs])
            return
        certainty = Certainty.LISTED
        if base is dict and holder.certainty:
            named = (Place("item", key) for key in code.texts)
            self._take(
                holder, [(place, Certainty.NAMED, places.read(value, place)) for place in named]
            )
            if "values" not in code.attributes and "items" not in code.attributes:
                certainty = Certainty.UNNAMED
        self._postpone(holder, certainty, length, self._tracked_items(value, base, certainty))

    def _tracked_items(
        self, container: object, base: type, certainty: Certainty
    ) -> Iterator[_Entry]:
        """What the collector does not track holds no tensor, and is passed over at C's speed."""
        length, keys, items = places.contents_of(container, base)
        listed = list(itertools.islice(items, self._allowance * _SKIPS_PER_OBJECT))
        pairs = itertools.compress(zip(keys, listed, strict=False), map(gc.is_tracked, listed))
        tracked = list(itertools.islice(pairs, _ALLOWANCE))
        self._allowance -= min(length, len(listed)) // _SKIPS_PER_OBJECT
        for key, item in tracked:
            yield Place("member" if base in (set, frozenset) else "item", key), certainty, item


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == "tensorplay"
