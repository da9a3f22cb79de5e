"""Every public module, function, class, method and property, for the tests that walk them all."""

import inspect
from types import ModuleType

import tensorplay as tp
from tensorplay.arrays.indexing import Updater
from tensorplay.stats.families import Family

# The special methods that users call by their syntax. Python documents the others.
_CALLED = ("__call__",)


def _members(kind, path):
    """Those that the library defines. An inherited one has the path of the first class met."""
    for owner in kind.__mro__:
        if owner.__module__.startswith("tensorplay"):
            for name, member in vars(owner).items():
                member = getattr(member, "__func__", member)
                is_code = inspect.isfunction(member) or isinstance(member, property)
                if is_code and (name in _CALLED or not name.startswith("_")):
                    yield f"{path}.{name}", member


def _walk(module, prefix):
    yield prefix, module
    for name in module.__all__:
        value, path = getattr(module, name), f"{prefix}.{name}"
        if isinstance(value, ModuleType):
            yield from _walk(value, path)
        elif isinstance(value, Family):
            yield path, value
            methods = (item for item in vars(value).items() if not item[0].startswith("_"))
            yield from ((f"{path}.{key}", method) for key, method in methods)
        elif inspect.isroutine(value) or inspect.isclass(value):
            yield path, value
            if inspect.isclass(value):
                yield from _members(value, path)


def _once_each(pairs):
    first = {}
    for path, value in pairs:
        first.setdefault(id(value), (path, value))
    return dict(first.values())


PUBLIC = _once_each([*_walk(tp, "tp"), *_members(Updater, "tp.Tensor.at")])
