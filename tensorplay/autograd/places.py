"""The places in which one Python object holds another, read without running a user's code."""

import functools
import sys
import sysconfig
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

# What is read from a place that is empty.
ABSENT = object()

# The attributes in which a callable keeps what it calls, and the arguments that it adds.
_PARTS: dict[type, tuple[str, ...]] = {
    FunctionType: ("__defaults__", "__kwdefaults__"),
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}
_PART_TEXTS = {"__self__": ".self", "__defaults__": ".defaults", "__kwdefaults__": ".defaults"}
_CONTAINERS = (list, tuple, dict, deque, set, frozenset)


class Place(NamedTuple):
    """A function's variable, an attribute, an item, a set's member, or a part of a callable."""

    kind: Literal["variable", "attribute", "item", "member", "part"]
    key: Hashable

    def __str__(self) -> str:
        if self.kind == "part":
            return _PART_TEXTS.get(str(self.key), "")
        return {"item": f"[{self.key!r}]", "member": "{...}"}.get(self.kind, f".{self.key}")


def read(holder: object, place: Place) -> object:
    """What is in a place now. The holder need not be the one in which the place was found."""
    kind, key = place
    if kind == "variable" and isinstance(holder, FunctionType):
        return cells_of(holder).get(str(key), holder.__globals__.get(str(key), ABSENT))
    if kind == "attribute":
        own = own_attributes(holder)
        return own[str(key)] if str(key) in own else inherited(holder, str(key))
    if kind == "part":
        return dict(parts_of(holder)).get(place, ABSENT)
    base = container_type(holder)
    if kind == "member" and isinstance(holder, set | frozenset):
        return key if key in holder else next(iter(holder), ABSENT)
    if kind == "item" and base is dict:
        return vars(dict)["get"](holder, key, ABSENT)
    if kind == "item" and base is not None:
        with suppress(LookupError, TypeError):
            return vars(base)["__getitem__"](holder, key)
    return ABSENT


def cells_of(function: FunctionType) -> dict[str, object]:
    """The variables that a function closes over."""
    cells: dict[str, object] = dict.fromkeys(function.__code__.co_freevars, ABSENT)
    for name, cell in zip(cells, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The name is not bound yet.
            cells[name] = cell.cell_contents
    return cells


def parts_of(holder: object) -> list[tuple[Place, object]]:
    """What a method, a partial or the like is made of."""
    return [(Place("part", name), getattr(holder, name)) for name in _layout(type(holder)).parts]


def own_attributes(holder: object) -> Mapping[str, object]:
    """An object's `__dict__`, with its slots or its fields."""
    try:
        found = holder.__dict__
    except Exception:  # Without one, a `__getattr__` is asked, which may raise anything.
        found = {}
    layout = _layout(type(holder))
    others: dict[str, object] = {}
    if layout.fields and isinstance(holder, tuple):
        others.update(zip(layout.fields, tuple.__iter__(holder), strict=False))
    for name in layout.slots:
        if isinstance(slot := inherited(holder, name), MemberDescriptorType):
            with suppress(AttributeError):
                others[name] = slot.__get__(holder)
    if not isinstance(found, dict | MappingProxyType):
        return others
    return {**found, **others} if others else found


def classes_of(holder: object) -> tuple[type, ...]:
    """The classes that give an object, or a class, the attributes that it lacks."""
    return (holder if isinstance(holder, type) else type(holder)).__mro__[:-1]


def inherited(holder: object, name: str) -> object:
    """An attribute that comes from a class."""
    return next((vars(each)[name] for each in classes_of(holder) if name in vars(each)), ABSENT)


def container_type(holder: object) -> type | None:
    """The built-in container that an object is one of."""
    return _layout(type(holder)).container


def length_of(holder: object) -> int:
    """How many items an object has as a built-in container."""
    base = container_type(holder) if issubclass(type(holder), _CONTAINERS) else None
    return int(vars(base)["__len__"](holder)) if base else 0


def contents_of(holder: object, base: type) -> tuple[int, Iterable[Hashable], Iterator[object]]:
    """A container's length, keys and items. A subclass may compute items, so `base` reads them."""
    methods = vars(base)
    length, items = methods["__len__"](holder), methods["__iter__"](holder)
    if base is dict:
        return length, items, iter(methods["values"](holder))
    return length, methods["__iter__"](holder) if base in (set, frozenset) else range(length), items


@functools.lru_cache(maxsize=1024)
def is_installed(package: str) -> bool:
    """Whether a top-level package is Python's own or an installed one, and not a program's."""
    file = str(getattr(sys.modules.get(package), "__file__", None))
    return package != "__main__" and (
        package in sys.builtin_module_names
        or file.startswith(sysconfig.get_path("stdlib"))
        or "site-packages" in file
        or "dist-packages" in file
    )


class _Layout(NamedTuple):
    parts: tuple[str, ...]
    slots: tuple[str, ...]
    fields: tuple[str, ...]
    container: type | None


# A class that is defined in a function may hold a whole graph, so it is not kept alive.
_LAYOUTS: WeakKeyDictionary[type, _Layout] = WeakKeyDictionary()


def _layout(kind: type) -> _Layout:
    try:
        return _LAYOUTS.get(kind) or _LAYOUTS.setdefault(kind, _find_layout(kind))
    except TypeError:  # Its metaclass cannot be hashed.
        return _find_layout(kind)


def _find_layout(kind: type) -> _Layout:
    members = (x for each in kind.__mro__ if "__slots__" in vars(each) for x in vars(each).values())
    return _Layout(
        parts=next((parts for each, parts in _PARTS.items() if issubclass(kind, each)), ()),
        slots=tuple(x.__name__ for x in members if isinstance(x, MemberDescriptorType)),
        fields=getattr(kind, "_fields", ()) if issubclass(kind, tuple) else (),
        container=next((each for each in _CONTAINERS if issubclass(kind, each)), None),
    )
