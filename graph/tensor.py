"""The output of a node, with NumPy's operators and methods."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from tensorplay.graph.dtypes import Array, DType
from tensorplay.graph.errors import ArgumentTypeError, ImmutableError, NoValueError
from tensorplay.graph.shapes import Shape, TensorSpec, element_count

if TYPE_CHECKING:
    from tensorplay.graph.graph import Graph
    from tensorplay.graph.node import Node
    from tensorplay.session import Session


def _method(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return self._call(name, self, *args, **kwargs)

    method.__doc__ = f"The same as `tp.{name}` with this tensor first."
    return method


def _reflected(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: self._call(name, other, self)


def _equality(name: str) -> Callable[[Tensor, Any], Any]:
    # Comparing with None or a name must stay an ordinary False: feeds are keyed by both kinds.
    def method(self: Tensor, other: Any) -> Any:
        unrelated = other is None or other is ... or isinstance(other, str)
        return NotImplemented if unrelated else self._call(name, self, other)

    return method


class Tensor:
    """A value that a graph computes. It has a shape and a type; a Session gives its numbers."""

    __slots__ = ("__weakref__", "_node", "_position", "_spec")

    # The array functions, which lie above this package and put themselves here on import.
    _functions: ClassVar[Any]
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
    def shape(self) -> Shape:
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
    def size(self) -> int | None:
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
    def at(self) -> Any:
        """Updated copies: `x.at[i].set(v)`, and likewise `add`, `multiply`, `max` and `min`."""
        return self._functions.Updater(self)

    @property
    def device(self) -> str | None:
        """The device that the node is marked for, or None for whichever the session has."""
        return self._node.device

    def eval(
        self, feed_dict: Mapping[Any, Any] | None = None, session: Session | None = None
    ) -> Array:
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
        """The same value, marked for a device."""
        return self._call("astype", self, self.dtype, device=device)

    def reshape(self, *shape: Any, **options: object) -> Tensor:
        """The same elements in another shape, given as one tuple or as separate sizes."""
        return self._call("reshape", self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Tensor:
        """The tensor with its axes permuted, by default reversed."""
        return self._call("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argsort = _method("argsort")
    astype = _method("astype")
    clip = _method("clip")
    conj = conjugate = _method("conj")
    copy = _method("copy")
    copy.__doc__ = "The same as `tp.identity` of this tensor."
    cumprod = _method("cumprod")
    cumsum = _method("cumsum")
    diagonal = _method("diagonal")
    dot = _method("dot")
    flatten = ravel = _method("ravel")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    prod = _method("prod")
    repeat = _method("repeat")
    round = __round__ = _method("round")
    squeeze = _method("squeeze")
    std = _method("std")
    sum = _method("sum")
    swapaxes = _method("swapaxes")
    take = _method("take")
    trace = _method("trace")
    var = _method("var")

    __abs__ = _method("abs")
    __neg__ = _method("negative")
    __pos__ = _method("positive")
    __invert__ = _method("bitwise_invert")
    __getitem__ = _method("getitem")
    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _method("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _method("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _method("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__ = _equality("equal")
    __ne__ = _equality("not_equal")
    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Tensor:
        return self._call("apply_ufunc", ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._call("apply_function", function, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return self._call("array_namespace", api_version)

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

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ImmutableError(
            "a tensor cannot be changed; write x = x.at[i].set(v), "
            "or for a variable, x.assign(x.at[i].set(v))"
        )

    def _has_no_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NoValueError(
            f"{self!r} has no value until it is run; get it with session.run, "
            "or keep building with tp's functions"
        )

    __float__ = __int__ = __complex__ = _has_no_value

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        # SciPy's sparse matrices ask for this where NumPy's arrays would defer to `__rmatmul__`.
        raise NoValueError(
            f"{self!r} has no value until it is run; get it with session.run, or keep building "
            "with tp's functions (for a SciPy sparse matrix a, write tp.matmul(a, x), not a @ x)"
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
