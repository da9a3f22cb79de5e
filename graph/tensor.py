"""The output of a node, with NumPy's operators and methods."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, NoReturn, Self

from tensorplay.graph.dtypes import Array, DType
from tensorplay.graph.errors import ArgumentTypeError, ImmutableError, NoValueError
from tensorplay.graph.shapes import Dimension, StaticSize, TensorSpec, element_count


class _Pending(NamedTuple):
    """A method that is an array function, until `install_functions` puts that in its place."""

    function: str


class _PendingFunctions:
    def __getattr__(self, function: str) -> _Pending:
        return _Pending(function)


# The array functions lie above this package. A type checker reads the methods' signatures from
# them directly, and at run time they are installed once they have been imported.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tensorplay import arrays
    from tensorplay.arrays.indexing import Index, Updater
    from tensorplay.graph.aliases import ArrayLike, Feeds, ShapeLike
    from tensorplay.graph.graph import Graph
    from tensorplay.graph.node import Node
    from tensorplay.session import Session
else:
    arrays = _PendingFunctions()


def install_functions(functions: ModuleType) -> None:
    """Give tensors their methods and operators, from the module of the array functions."""
    Tensor._functions = functions
    for name, member in list(vars(Tensor).items()):
        if isinstance(member, _Pending):
            setattr(Tensor, name, getattr(functions, member.function))


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return self._call(name, self)

    method.__doc__ = f"`tp.{name}(self)`."
    return method


def _binary(name: str) -> Callable[[Tensor, ArrayLike], Tensor]:
    def method(self: Tensor, other: ArrayLike, /) -> Tensor:
        return self._call(name, self, other)

    method.__doc__ = f"`tp.{name}(self, other)`."
    return method


def _reflected(name: str) -> Callable[[Tensor, ArrayLike], Tensor]:
    def method(self: Tensor, other: ArrayLike) -> Tensor:
        return self._call(name, other, self)

    method.__doc__ = f"`tp.{name}(other, self)`."
    return method


def _equality(name: str) -> Callable[[Tensor, object], Tensor]:
    # Comparing with None or a name must stay an ordinary False: feeds are keyed by both kinds.
    def method(self: Tensor, other: object) -> Tensor:
        unrelated = other is None or other is ... or isinstance(other, str)
        return NotImplemented if unrelated else self._call(name, self, other)

    method.__doc__ = f"`tp.{name}(self, other)`."
    return method


class Tensor:
    """A value that a graph computes. It has a shape and a type, and a `Session` gives its numbers.

    Tensors come from `tp.placeholder`, `tp.constant`, `tp.Variable` and the functions of those.
    They have NumPy's operators, indexing and methods, each of which adds nodes to the graph. A
    method such as `x.sum(...)` is the function `tp.sum(x, ...)`. A tensor never changes:
    `x.at[i].set(v)` gives an updated copy.

    Examples
    --------
    >>> x = tp.placeholder("float64", (None, 2), name="x")
    >>> y = (x[:, 0] * x[:, 1]).sum()
    >>> y.shape, y.dtype
    ((), dtype('float64'))
    >>> y.eval({x: [[1, 2], [3, 4]]})
    array(14.)
    """

    __slots__ = ("__weakref__", "_node", "_position", "_spec")

    _functions: ClassVar[ModuleType]
    # Makes a Series or a DataFrame on the left defer to the reflected operators.
    __pandas_priority__ = 5000

    def __init__(self) -> None:
        raise ArgumentTypeError("make a tensor with tp.constant, tp.placeholder or tp.Variable")

    def _attach(self, node: Node, position: int, spec: TensorSpec) -> None:
        self._node, self._position, self._spec = node, position, spec

    def _call(self, function: str, /, *args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = getattr(self._functions, function)(*args, **kwargs)
        return result

    @property
    def node(self) -> Node:
        """The node that computes this tensor."""
        return self._node

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read this tensor, oldest first. A loop or branch stands for its bodies."""
        return self.graph._consumers_of(self)

    @property
    def position(self) -> int:
        """Which of its node's outputs this is."""
        return self._position

    @property
    def graph(self) -> Graph:
        """The graph that holds the node."""
        return self._node.graph

    @property
    def name(self) -> str:
        """The name under which the graph finds this tensor."""
        return f"{self._node.name}:{self._position}" if self._position else self._node.name

    @property
    def spec(self) -> TensorSpec:
        """The shape and the type together."""
        return self._spec

    @property
    def shape(self) -> tuple[StaticSize, ...]:
        """The dimensions: an int each, or None or a name where only a run can tell."""
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._spec.shape)

    @property
    def size(self) -> StaticSize:
        """The number of elements, or None where only a run can tell."""
        return element_count(self.shape)

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return self._call("transpose", self)

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return self._call("matrix_transpose", self)

    @property
    def real(self) -> Tensor:
        """The real part."""
        return self._call("real", self)

    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
        return self._call("imag", self)

    @property
    def at(self) -> Updater:
        """Updated copies: `x.at[i].set(v)`, and likewise `add`, `multiply`, `max` and `min`."""
        return self._functions.Updater(self)

    @property
    def device(self) -> str | None:
        """The device that the node is marked for, or None for whichever the session has."""
        return self._node.device

    def eval(self, feed_dict: Feeds | None = None, session: Session | None = None) -> Array:
        """The tensor's value: `session.run(tensor, feed_dict)`.

        Parameters
        ----------
        feed_dict
            Arrays by tensor or by name.
        session
            By default that of the innermost `with session:` block for this graph. Outside any, it
            is a new one for this call, in which variables have their initial values.

        Returns
        -------
        numpy.ndarray
            A new array.
        """
        from tensorplay.session.interface import evaluate

        return evaluate(self, feed_dict, session)

    def to_device(self, device: str | None, /, *, stream: None = None) -> Tensor:
        """The same value, marked for a device.

        Parameters
        ----------
        device
            The device's name, as for `tp.device`. None gives the tensor itself.
        stream
            Without effect. The array API standard has it.

        Returns
        -------
        Tensor
            A run copies the value there, and its gradient back.
        """
        return self._call("astype", self, self.dtype, device=device)

    def reshape(
        self,
        *shape: ShapeLike | Dimension,
        order: Literal["C", "F"] = "C",
        copy: bool | None = None,
    ) -> Tensor:
        """The same elements in another shape.

        Parameters
        ----------
        *shape
            The sizes, as one tuple or one by one. One may be -1, for whatever is left.
        order, copy
            As for `tp.reshape`.

        Returns
        -------
        Tensor
            Of that shape.
        """
        sizes = shape[0] if len(shape) == 1 else shape
        return self._call("reshape", self, sizes, order, copy=copy)

    def transpose(self, *axes: int | Sequence[int] | None) -> Tensor:
        """The tensor with its axes in another order, by default reversed.

        Parameters
        ----------
        *axes
            For each axis of the result, the one that it is now: as one tuple, or one by one.

        Returns
        -------
        Tensor
            The same elements.
        """
        return self._call("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    all = arrays.all
    any = arrays.any
    argmax = arrays.argmax
    argmin = arrays.argmin
    argsort = arrays.argsort
    astype = arrays.astype
    clip = arrays.clip
    conj = conjugate = arrays.conj
    copy = arrays.copy
    cumprod = arrays.cumprod
    cumsum = arrays.cumsum
    diagonal = arrays.diagonal
    dot = arrays.dot
    flatten = ravel = arrays.ravel
    max = arrays.max
    mean = arrays.mean
    min = arrays.min
    prod = arrays.prod
    repeat = arrays.repeat
    round = __round__ = arrays.round
    squeeze = arrays.squeeze
    std = arrays.std
    sum = arrays.sum
    swapaxes = arrays.swapaxes
    take = arrays.take
    trace = arrays.trace
    var = arrays.var

    __abs__ = _unary("abs")
    __neg__ = _unary("negative")
    __pos__ = _unary("positive")
    __invert__ = _unary("bitwise_invert")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _binary("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _binary("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__ = _equality("equal")  # type: ignore[assignment]
    __ne__ = _equality("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __getitem__(self, key: Index, /) -> Tensor:
        """NumPy's indexing, by integers, slices, None, `...`, and integer arrays or tensors."""
        return self._call("getitem", self, key)

    def __divmod__(self, other: ArrayLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: ArrayLike) -> tuple[Tensor, Tensor]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Tensor:
        return self._call("apply_ufunc", ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._call("apply_function", function, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return self._functions.array_namespace(api_version)

    def __len__(self) -> int:
        if not self.shape or not isinstance(self.shape[0], int):
            raise ArgumentTypeError(
                f"{self!r} has no known length; use tp.shape(x)[0], and tp.scan to loop over rows"
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise NoValueError(
            f"{self!r} has no truth value until it is run; choose with tp.where or tp.cond, "
            "combine conditions with & and |, and compare tensors themselves with `is`"
        )

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise ImmutableError(
            "a tensor cannot be changed; write x = x.at[i].set(v), "
            "or for a variable, x.assign(x.at[i].set(v))"
        )

    def _has_no_value(self) -> NoReturn:
        raise NoValueError(
            f"{self!r} has no value until it is run; get it with session.run, "
            "or keep building with tp's functions"
        )

    __float__ = __int__ = __complex__ = _has_no_value

    # With any other result type, a checker would take `array * tensor` for an array of numbers.
    def __array__(self, *args: object, **kwargs: object) -> NDArray[np.object_]:
        # SciPy's sparse matrices ask for this where NumPy's arrays would defer to `__rmatmul__`.
        raise NoValueError(
            f"{self!r} has no value until it is run; get it with session.run, or keep building "
            "with tp's functions (to index an array a by a tensor, write tp.constant(a)[i]; "
            "for a SciPy sparse matrix a, write tp.matmul(a, x), not a @ x)"
        )

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        from tensorplay.graph.twins import deep_copy_of

        return deep_copy_of(self, memo)

    def __reduce__(self) -> tuple[object, ...]:
        if not self._is_named():
            raise ArgumentTypeError(
                f"{self!r} (built at {self._node.source}) cannot be pickled: it exists only inside "
                "a body, or a call that failed; keep a result of the body in its place"
            )
        return operator.getitem, (self.graph, self.name), self.__getstate__() or None

    def __getstate__(self) -> dict[str, object]:
        """What a subclass keeps besides its place in a graph."""
        return dict(getattr(self, "__dict__", {}))

    def __setstate__(self, state: Mapping[str, object]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def _blank_twin(self) -> Tensor:
        return object.__new__(type(self))

    def _is_named(self) -> bool:
        """Whether a top-level graph finds it by its name."""
        return self.graph.parent is None and self.graph._find(self.name) is self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} {self._spec}>"
