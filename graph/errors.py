"""The library's errors. Each is also the built-in error that a caller would expect."""

from __future__ import annotations

from functools import lru_cache

from tensorplay.graph.source import Source


class TensorPlayError(Exception):
    """The base of every error that TensorPlay raises."""

    _subject = ""
    _source: Source | None = None
    _final = False

    def __init__(self, message: str) -> None:
        self.args = (message,)

    def __str__(self) -> str:
        if self._source is None:
            return str(self.args[0])
        return f"{self.args[0]}\n  in {self._subject}\n  at {self._source}"


def locate(
    error: TensorPlayError, subject: str, source: Source, *, final: bool = False
) -> TensorPlayError:
    """Say in `error` what was being built or run, and on which line of the user's.

    The first line recorded stays. Of nested calls made from that line, the outermost is the one
    that the user wrote, so its subject replaces theirs, unless one of them was `final`.
    """
    if error._source in (None, source) and not error._final:
        error._subject, error._source, error._final = subject, source, final
    return error


def adopt(error: Exception, message: str) -> TensorPlayError:
    """An error from a user's callback as one of ours, still caught as its own class."""
    if isinstance(error, TensorPlayError):
        return error
    text = f"{message}: {type(error).__name__}: {error}"
    kind: type = type(error)
    try:
        adopted: TensorPlayError = _with_our_base(kind)(text)
    except TypeError:  # The class is final, or its constructor is native and wants more.
        return StateError(text)
    adopted.__dict__.update(error.__dict__)
    return adopted


@lru_cache(maxsize=64)
def _with_our_base(kind: type) -> type:
    return type(kind.__name__, (TensorPlayError, kind), {})


class ArgumentError(TensorPlayError, ValueError):
    """An argument has a value that makes no sense."""


class ArgumentTypeError(TensorPlayError, TypeError):
    """An argument, or a tensor's element type, is of the wrong kind."""


class ImmutableError(ArgumentTypeError):
    """Something was assigned into a tensor."""


class NoValueError(ArgumentTypeError):
    """Python asked for a tensor's value, which only a run has."""


class NestingError(ArgumentError, RecursionError):
    """Bodies or lists lie too deep in one another."""


class ShapeError(TensorPlayError, ValueError):
    """Shapes do not fit together."""


class AxisError(TensorPlayError, ValueError, IndexError):
    """An axis is outside a tensor's rank."""


class OutOfRangeError(TensorPlayError, IndexError, ValueError):
    """An index or a label is outside its range."""


class IndexTypeError(TensorPlayError, IndexError, TypeError):
    """Something that cannot be an index was used as one."""


class ConversionError(TensorPlayError, TypeError, ValueError):
    """A value cannot take a type without changing its meaning."""


class IntegerOverflowError(ConversionError, OverflowError):
    """An integer does not fit a type."""


class UnknownNameError(TensorPlayError, KeyError, ValueError):
    """Nothing has the name asked for."""


class StateError(TensorPlayError, RuntimeError, ValueError):
    """The object cannot do this now: a closed session, a finalized graph."""


class DeviceError(TensorPlayError, RuntimeError, ValueError):
    """A device is unknown, missing, or unable to run the plan."""


class OutOfMemoryError(TensorPlayError, MemoryError):
    """A run needs more memory than the device has or the session allows."""


class LoopCapacityError(OutOfMemoryError):
    """A while_loop made more trips than its gradient had storage for. The session adds more."""

    # The number of trips, and the loop's own number.
    details: tuple[int, ...] = ()


class GradientNotRegisteredError(TensorPlayError, LookupError):
    """An op on a differentiated path has neither a gradient rule nor a reason for having none."""


class ForwardModeError(TensorPlayError, NotImplementedError, ValueError):
    """A gradient rule gives no forward mode, since it is not linear in its gradient."""


class AnomalyError(TensorPlayError, FloatingPointError, RuntimeError):
    """Under `detect_anomaly`, a run would have given or assigned a NaN or an infinity."""


class ConvergenceError(TensorPlayError, RuntimeError, ArithmeticError, ValueError):
    """A solver did not find a solution, or a solution's derivative."""


class FileFormatError(TensorPlayError, ValueError):
    """A file is not what it should be: of another kind, truncated, altered or newer."""


class MissingOpError(FileFormatError, LookupError):
    """A graph file uses an op that nothing has declared."""


class MissingPackageError(TensorPlayError, ImportError):
    """An optional package is needed, and is not installed."""
