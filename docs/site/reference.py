"""The API reference: pages of reStructuredText that say what `help` does.

Many signatures and docstrings are generated as the package loads, so it is imported, not parsed.
"""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from types import ModuleType

from sphinx.ext.napoleon import Config, NumpyDocstring

import tensorplay as tp
from tensorplay import arrays, routines
from tensorplay.graph.dtypes import Array, DType
from tensorplay.stats.families import Family

ALIASES = {"ArrayLike": tp.ArrayLike, "ShapeLike": tp.ShapeLike, "DTypeLike": tp.DTypeLike}
ALIASES |= {"ndarray": Array, "DType": DType}
# Users get these from functions, and never call their classes.
NOT_CALLED = (tp.Node, tp.Tensor)
NUMPY_STYLE = Config(
    # Otherwise parameters that share a description, as in `loc, scale`, would each repeat it.
    napoleon_use_param=False,
    napoleon_use_rtype=False,
    napoleon_custom_sections=[("Attributes", "params_style")],
)
MODULES = r"\b([a-z_]\w*\.)+(?=\w)"
MARKUP = re.compile(
    r"""(?P<kept> ^[ ]*>>>(?:.+\n?)+ | ^\*+\w+ )  # An example, or a parameter like *args.
      | `(?P<code> [^`]+ )`
      | [*|\\] | _\b""",
    re.MULTILINE | re.VERBOSE,
)


class Verbatim(str):
    __repr__ = str.__str__


def short(annotation):
    """An annotation as one would write it: with the names of aliases, and without modules."""
    if annotation is inspect.Parameter.empty:
        return annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    for name, alias in ALIASES.items():
        text = text.replace(repr(alias), name)
    return Verbatim(re.sub(MODULES, "", text))


def signature(function) -> str:
    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and "<" in repr(default):
            default = Verbatim(getattr(default, "__name__", "..."))
        return parameter.replace(annotation=short(parameter.annotation), default=default)

    if function in NOT_CALLED:
        return ""
    try:
        found = inspect.signature(function)
    except ValueError:  # An exception has none.
        return ""
    parameters = [plain(each) for each in found.parameters.values() if each.name != "self"]
    result = found.empty if inspect.isclass(function) else short(found.return_annotation)
    return str(inspect.Signature(parameters, return_annotation=result))


def described(value) -> str:
    """Docstrings are plain text with code in backticks, so other markup characters are escaped."""

    def translated(match):
        if match["code"]:
            # Code cannot touch the next word. An escaped space parts them, and is not shown.
            is_touching = match.string[match.end() : match.end() + 1].isalnum()
            return f"``{match['code']}``" + "\\ " * is_touching
        return match["kept"] or f"\\{match[0]}"

    return str(NumpyDocstring(MARKUP.sub(translated, inspect.getdoc(value) or ""), NUMPY_STYLE))


def directive(kind: str, head: str, *paragraphs: str) -> str:
    return f".. py:{kind}:: {head}\n\n" + textwrap.indent("\n\n".join(paragraphs), "   ") + "\n"


def members(cls: type) -> Iterator[str]:
    """Its methods and properties, apart from those that are shown with a public base class."""
    names = set()
    for owner in cls.__mro__:
        if owner is not cls and owner in (tp.Tensor, tp.nn.Module):
            break
        if owner.__module__.startswith("tensorplay"):
            names.update(name for name in vars(owner) if not name.startswith("_"))
    for name in sorted(names):
        value = getattr(cls, name)
        if isinstance(value, property):
            yield directive("property", name, described(value))
        elif inspect.isroutine(value):
            yield directive("method", name + signature(value), described(value))
    if dataclasses.is_dataclass(cls) and "Attributes\n" not in inspect.getdoc(cls):
        fields = (field.name for field in dataclasses.fields(cls))
        yield from (directive("attribute", name) for name in fields if not name.startswith("_"))


def entry(name: str, value) -> str:
    if isinstance(value, Family):
        methods = {key: method for key, method in vars(value).items() if key[0] != "_"}
        shown = [directive("method", n + signature(m), described(m)) for n, m in methods.items()]
        return directive("class", name, described(value), *shown)
    if inspect.isclass(value):
        return directive("class", name + signature(value), described(value), *members(value))
    if callable(value):
        return directive("function", name + signature(value), described(value))
    if type(value).__module__.startswith("tensorplay"):
        return directive("data", name, described(value))
    definition = re.sub(MODULES, "", repr(value))
    return directive("data", name, f"``{definition}``")


def namespaces(module: ModuleType, path: str) -> Iterator[tuple[str, ModuleType]]:
    yield path, module
    for name in sorted(module.__all__):
        if isinstance(value := getattr(module, name), ModuleType):
            yield from namespaces(value, f"{path}.{name}")


def contents(module: ModuleType, path: str) -> dict[str, object]:
    found = {f"{path}.{n}": getattr(module, n) for n in sorted(module.__all__, key=str.lower)}
    return {name: value for name, value in found.items() if not isinstance(value, ModuleType)}


def main_names(everything: dict[str, object]) -> dict[int, str]:
    """For each object, the path under which it is described. Its other names link to that."""

    def rank(path):
        is_alias = path.rpartition(".")[2] != getattr(everything[path], "__name__", None)
        return is_alias, path.count(".")

    paths = sorted(everything, key=rank, reverse=True)
    return {id(everything[path]): path for path in paths}


def sections() -> Iterator[tuple[str, str, str, dict[str, object]]]:
    """Each page's name, title, introduction and objects. `tp` is too long for one page."""
    (_, top), *others = namespaces(tp, "tp")
    core = contents(top, "tp")

    def taken(names):
        return {path: core.pop(path) for path in list(core) if path.removeprefix("tp.") in names}

    standard, further = taken(arrays.__all__), taken(routines._ALL)
    yield "tp", "tp: graphs and derivatives", described(top), core
    yield "tp.arrays", "tp: tensors and array functions", "", standard
    yield "tp.routines", "tp: more of NumPy", "", further
    for path, module in others:
        yield path, path, described(module), contents(module, path)


def pages() -> Iterator[tuple[str, str]]:
    """Each page's name and text."""
    found = list(sections())
    main = main_names({path: value for *_, objects in found for path, value in objects.items()})
    for page, title, introduction, objects in found:
        parts = [f"{title}\n{'=' * len(title)}", f".. py:currentmodule:: {title.split(':')[0]}"]
        parts.append(introduction)
        for path, value in objects.items():
            name, original = path.rpartition(".")[2], main[id(value)]
            alias = directive("data", name, f"The same as :py:obj:`{original}`.")
            parts.append(entry(name, value) if path == original else alias)
        yield page, "\n\n".join(parts)
