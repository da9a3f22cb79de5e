"""`tp.nn.Module`, and the modules that only hold others."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, ClassVar, Generic, ParamSpec, Protocol, Self, TypeAlias, TypeVar, overload

from tensorplay.arrays.variables import Variable
from tensorplay.graph.aliases import Nested
from tensorplay.graph.building import builds_nodes, is_misfit, rename_callee
from tensorplay.graph.dtypes import is_half
from tensorplay.graph.errors import ArgumentTypeError, StateError
from tensorplay.graph.keywords import add_our_spelling
from tensorplay.graph.modes import setting
from tensorplay.graph.scope import current_scope, name_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.twins import Memo, making_twins
from tensorplay.nn.functional.general import Mode, as_mode

__all__ = ["Module", "ModuleList", "Sequential"]

# Whether a module's `__init__` or `forward` is running. Only the outermost one names variables.
_is_inside: ContextVar[bool] = ContextVar("is_inside", default=False)
# The `training=` of the calls in progress, which overrides the modules' own modes.
_mode: ContextVar[bool | Tensor | None] = ContextVar("mode", default=None)


Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", covariant=True)
Part = TypeVar("Part")
Layer: TypeAlias = Callable[[Nested], Nested]


class _HasForward(Protocol[Parameters, Result]):
    """Through this, a checker gives a call of a module the types of its `forward`."""

    def forward(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result: ...


class _NamesVariables(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        with setting(_is_inside, True):
            try:
                module = super().__call__(*args, **kwargs)
            except TypeError as error:
                if is_misfit(error):
                    rename_callee(error, cls.__name__)
                    add_our_spelling(error, cls, kwargs)
                raise
        if not _is_inside.get():
            module._name_parts()
        return module

    @property
    def __signature__(cls) -> inspect.Signature:
        """What `help` shows: the class's own arguments, and not those of `__call__` above."""
        if cls.__init__ is object.__init__:  # type: ignore[misc]
            return inspect.Signature()
        _, *parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
        return inspect.Signature(parameters)


class Module(metaclass=_NamesVariables):
    """Variables and other modules, held as attributes, and a `forward` that builds with them.

    Subclass it, set those attributes in `__init__`, and define `forward`. They may be in lists,
    tuples and dicts. A variable without a name of its own is named by its path, like
    `blocks.0.weight`; that is fixed once a module that holds it has been called.

    Examples
    --------
    >>> class Residual(tp.nn.Module):
    ...     def __init__(self, features):
    ...         self.inner = tp.nn.Linear(features, features)
    ...
    ...     def forward(self, x):
    ...         return x + tp.nn.relu(self.inner(x))
    >>> model = Residual(4)
    >>> model(tp.ones((2, 4), "float32")).shape
    (2, 4)
    >>> [variable.name for variable in model.parameters()]
    ['inner.weight', 'inner.bias']
    """

    _training: bool | Tensor = True
    # Its attribute's name, which is the name scope of its nodes.
    _label = ""
    # Its variables and its mode belong to this very object, even if its class is a dataclass.
    _nests = False
    # The attributes that are weights of shape (..., in, out), where PyTorch has (out, in, ...).
    _kernels: ClassVar[tuple[str, ...]] = ()

    def forward(self, *args: Nested, **kwargs: Nested) -> Nested:
        """Build the module's nodes. A subclass defines this, and its users call the module.

        Parameters
        ----------
        *args, **kwargs
            Whatever the subclass takes. A parameter named `training` gets the module's mode.

        Returns
        -------
        object
            Whatever the subclass gives: usually a tensor.
        """
        raise StateError(f"{type(self).__name__} needs a forward method")

    @overload
    def __call__(
        self: _HasForward[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result: ...
    @overload
    def __call__(
        self: _HasForward[..., Result], *args: object, training: Mode | None, **kwargs: object
    ) -> Result: ...
    def __call__(  # type: ignore[misc]
        self, *args: Nested, training: Mode | None = None, **kwargs: Nested
    ) -> Nested:
        """Call `forward`, with its nodes named after the module.

        Each call adds nodes to the graph, and all calls share the module's variables.

        Parameters
        ----------
        *args, **kwargs
            Those of `forward`.
        training
            A bool or a scalar bool tensor, which is the mode of every module during this call. By
            default each has its own.

        Returns
        -------
        object
            What `forward` returns.
        """
        is_outermost = not _is_inside.get()
        home = self._graph_for_call() if is_outermost else nullcontext()
        mode = _mode.get() if training is None else as_mode(training)
        if _takes_training(self.forward, len(args)):
            kwargs["training"] = self._training if mode is None else mode
        scope = name_scope(self._label) if self._label else nullcontext()
        with home, scope, setting(_is_inside, True), setting(_mode, mode):
            result = builds_nodes(self.forward)(*args, **kwargs)
        if is_outermost:  # `forward` may have made more parts.
            self._finalize_names()
        return result

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        super().__setattr__(name, value)
        if isinstance(value, Variable):
            value._note_holder(as_kernel=name in self._kernels)
            # Any other replacement gets a number, which is how checkpoints already hold it.
            if isinstance(old, Variable) and old is not value and is_half(value.dtype):
                value._take_name_of(old)
        if not (_is_inside.get() or self._label) and any(_held(name, value)):
            self._name_parts()

    def __deepcopy__(self, memo: Memo) -> Self:
        """A module with variables of its own, in the same graph unless that is copied too."""
        made = memo[id(self)] = object.__new__(type(self))
        with making_twins(self, memo) as twins, setting(_is_inside, True):
            _set_state(made, copy.deepcopy(self.__getstate__(), memo))
        if variables := [x for x in twins if isinstance(x, Variable)]:
            # They are named as those of a module that has just been made.
            made._label = ""
            for variable in variables:
                variable._unsettle_name()
            if not _is_inside.get():
                made._name_parts()
        return made

    @property
    def training(self) -> bool | Tensor:
        """The mode in which it builds now."""
        mode = _mode.get()
        return self._training if mode is None else mode

    @training.setter
    def training(self, mode: Mode) -> None:
        self._training = as_mode(mode)

    def train(self, mode: Mode = True) -> Self:
        """Set the mode of this module and all in it, for the nodes that they build from now on.

        Parameters
        ----------
        mode
            Whether they train: a bool or a scalar bool tensor. A new module does. Dropout and batch
            norm depend on it.

        Returns
        -------
        Module
            Itself.
        """
        for module in self.modules():
            module._training = as_mode(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`. Nodes that are built already keep their mode.

        Returns
        -------
        Module
            Itself.
        """
        return self.train(False)

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module and every module in it, with their paths.

        Returns
        -------
        list
            A (path, module) pair for each, once, depth first. The first is `("", self)`.
        """
        return [(path, part) for path, part, _ in self._parts() if isinstance(part, Module)]

    def modules(self) -> list[Module]:
        """This module and every module in it.

        Returns
        -------
        list
            In the order of `named_modules`.
        """
        return [module for _, module in self.named_modules()]

    def named_variables(self) -> list[tuple[str, Variable]]:
        """Every variable in the module, running statistics included, with its path.

        Returns
        -------
        list
            A (path, variable) pair for each, once, depth first. A path is like `blocks.0.weight`.
        """
        return [(path, part) for path, part, _ in self._parts() if isinstance(part, Variable)]

    def variables(self) -> list[Variable]:
        """Every variable in the module, running statistics included.

        Returns
        -------
        list
            In the order of `named_variables`.
        """
        return [variable for _, variable in self.named_variables()]

    def named_parameters(self) -> list[tuple[str, Variable]]:
        """Every trainable variable in the module, with its path.

        Returns
        -------
        list
            Those pairs of `named_variables`.
        """
        return [(path, variable) for path, variable in self.named_variables() if variable.trainable]

    def parameters(self) -> list[Variable]:
        """Every trainable variable in the module.

        Returns
        -------
        list
            In the order of `named_variables`.
        """
        return [variable for _, variable in self.named_parameters()]

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}("]
        for label, part in self._children():
            text = repr(part) if isinstance(part, Module) else str(part.spec)
            lines += [f"  {line}" for line in f"{label}: {text}".splitlines()]
        return "\n".join([*lines, ")"]) if lines[1:] else f"{lines[0]})"

    def _children(self) -> Iterator[tuple[str, Any]]:
        for name, value in vars(self).items():
            yield from _held(name, value)

    def _parts(self) -> Iterator[tuple[str, Any, str]]:
        """(path, part, the path's last step), depth first."""
        pending: list[tuple[str, Any, str]] = [("", self, self._label)]
        seen = set()
        while pending:
            path, part, label = pending.pop()
            if id(part) not in seen:
                seen.add(id(part))
                yield path, part, label
                children = list(part._children()) if isinstance(part, Module) else []
                pending += [
                    (f"{path}.{step}" if path else step, child, step)
                    for step, child in children[::-1]
                ]

    def _name_parts(self) -> None:
        for path, part, label in self._parts():
            if isinstance(part, Module):
                part._label = label.replace(":", "_")
            else:
                part._name_by(path.replace(":", "_"))

    def _finalize_names(self) -> None:
        if not self._label:
            self._name_parts()
        for variable in self.variables():
            variable._finalize_name()

    def _graph_for_call(self) -> Any:
        """Finalize the variables' names, and return their graph unless another is current."""
        self._finalize_names()
        variables = self.variables()
        return variables[0].graph if variables and not current_scope.get().graph else nullcontext()


def _takes_training(forward: Callable[..., Any], given: int) -> bool:
    """Whether it has a parameter `training` that `given` positional arguments leave open."""
    parameters = list(inspect.signature(forward).parameters.values())
    return any(
        each.name == "training" and (position >= given or each.kind is each.KEYWORD_ONLY)
        for position, each in enumerate(parameters)
    )


def _set_state(module: Module, state: object) -> None:
    """Fill a blank module from what `__getstate__` gave, as `pickle` does."""
    if hasattr(module, "__setstate__"):
        module.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    vars(module).update(attributes or {})
    for name, value in slots.items():
        setattr(module, name, value)


def _held(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Module | Variable):
        yield path, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _held(f"{path}.{key}" if path else str(key), item)


class ModuleList(Module, Generic[Part]):
    """Modules by position. As an attribute of a module, a plain list does as well.

    Parameters
    ----------
    modules
        The first items.
    """

    def __init__(self, modules: Iterable[Part] = ()) -> None:
        self._items = list(modules)

    def append(self, module: Part) -> Self:
        """Add an item at the end.

        Parameters
        ----------
        module
            The item.

        Returns
        -------
        ModuleList
            Itself.
        """
        self._items.append(module)
        return self

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Part]:
        return iter(self._items)

    @overload
    def __getitem__(self, position: int) -> Part: ...
    @overload
    def __getitem__(self, position: slice) -> list[Part]: ...
    def __getitem__(self, position: int | slice) -> Part | list[Part]:
        return self._items[position]

    def __setitem__(self, position: int, module: Part) -> None:
        self._items[position] = module

    def _children(self) -> Iterator[tuple[str, Any]]:
        for name, value in vars(self).items():
            yield from _held("" if name == "_items" else name, value)


class Sequential(ModuleList[Layer]):
    """Modules, or any functions of one tensor, applied one after the other.

    Parameters
    ----------
    *layers
        Each gets the result of the one before. A slice of them is a `Sequential` again.

    Examples
    --------
    >>> model = tp.nn.Sequential(tp.nn.Linear(4, 8), tp.nn.relu, tp.nn.Linear(8, 3))
    >>> model(tp.ones((5, 4), "float32")).shape
    (5, 3)
    """

    def __init__(self, *layers: Layer) -> None:
        for layer in layers:
            if not callable(layer) or isinstance(layer, type):
                raise ArgumentTypeError(f"each layer must be a module or a function, not {layer!r}")
        super().__init__(layers)

    # A checker cannot know which kind of layer is where, and should allow `model[0].weight`.
    def __getitem__(self, position: int | slice) -> Any:
        if not isinstance(position, slice):
            return self._items[position]
        with setting(_is_inside, True):  # The layers keep the names that they have here.
            part = Sequential(*self._items[position])
        part._label = self._label or "part"
        return part

    def forward(self, x: Nested) -> Tensor:
        """Apply the layers in order.

        Parameters
        ----------
        x
            What the first one takes.

        Returns
        -------
        Tensor
            What the last one gives.
        """
        for layer in self:
            x = layer(x)
        return x
