"""`tp.Session`."""

import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, NoReturn, Self

import numpy as np

from tensorplay.backends.discovery import open_backend
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import (
    ArgumentError,
    ArgumentTypeError,
)
from tensorplay.graph.graph import Graph, default_graph, root_of
from tensorplay.graph.growth import GrowthWatch
from tensorplay.graph.nesting import flatten, rebuilder, unflatten
from tensorplay.graph.node import PLACEHOLDER
from tensorplay.graph.scope import checked_device_name
from tensorplay.graph.shapes import is_known
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.runtime.backend import Plan
from tensorplay.runtime.implicit_feeds import ImplicitFeeds
from tensorplay.runtime.profile import Profile
from tensorplay.session.arguments import (
    assigned_values,
    bounded,
    checked_mapping,
    stored_variables,
    transposed_variables,
    value_for,
)
from tensorplay.session.execution import Executor
from tensorplay.session.guard import Guard
from tensorplay.session.requests import Requests

MAX_THREADS = 1024

# The sessions whose `with` blocks this thread or task is in, outermost first.
_entered: ContextVar[tuple["Session", ...]] = ContextVar("entered", default=())


class Session:
    """A graph's variables on one device, and the compiled code that runs it.

    Parameters
    ----------
    graph
        By default the graph of the enclosing `with graph:`, or else the process's own.
    device
        "cpu", "opencl" for the best OpenCL device, "opencl:N", or "reference" for plain NumPy.
        Nodes that `tp.device` has marked run where they are marked for.
    threads
        How many threads "cpu" uses; by default one for each processor that the process may use,
        within a container's quota.
    memory_limit
        Bytes of memory on `device`; by default its own size, or a container's quota. A run is
        reordered, and its feeds and constants streamed, to fit; if it cannot, it raises
        `MemoryError` before it starts.
    seed
        Seeds the session's random draws; by default fresh entropy does.
    """

    def __init__(
        self,
        graph: Graph | None = None,
        device: str = "cpu",
        *,
        threads: int | None = None,
        memory_limit: int | None = None,
        seed: int | None = None,
    ) -> None:
        if not (graph is None or isinstance(graph, Graph)):
            raise ArgumentTypeError(f"expected a tp.Graph, not {graph!r}; a device goes in device=")
        self._graph = default_graph() if graph is None else graph
        self._device = checked_device_name(device)
        self._implicit_feeds = ImplicitFeeds(bounded(seed, "seed", 0, 2**64 - 1))
        self._backend = open_backend(
            device,
            bounded(threads, "threads", 1, MAX_THREADS),
            bounded(memory_limit, "memory_limit", 1, 2**63),
        )
        self._guard = Guard()
        self._requests = Requests(self._graph, self._guard, self._backend)
        self._executor = Executor(self._backend, self._implicit_feeds, self._requests, self._guard)
        self._growth = GrowthWatch(self._graph)

    @property
    def graph(self) -> Graph:
        """The graph that the session runs."""
        return self._graph

    @property
    def device(self) -> str:
        """The device's name, as it was given."""
        return self._device

    @property
    def peak_bytes(self) -> int:
        """The most device memory that the session has had in use at once."""
        return self._backend.peak_bytes

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """Compute `fetches`, which may nest in lists, tuples and dicts, as new NumPy arrays.

        Fetches and the keys of `feed_dict` are tensors or names. A run is a transaction: reads see
        the variables as they were at its start, assignments commit together at its end, and a run
        that raises changes nothing.
        """
        self._growth.note_run()
        leaves, structure = flatten(fetches)
        feeds = checked_mapping(feed_dict)
        request = self._requests.find(leaves, list(feeds))
        arrays = list(map(value_for, request.feeds, feeds.values()))
        return unflatten(structure, self._executor.execute(request, arrays))

    def compile(self, fetches: Any, feeds: Any = ()) -> Callable[..., Any]:
        """`run` as a function of one positional array for each of `feeds`."""
        leaves, structure = flatten(fetches)
        request = self._requests.find(leaves, flatten(feeds)[0])
        return self._executor.function(request, rebuilder(structure))

    def plan(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Plan:
        """What `run` would do, without running it. A placeholder of known shape needs no feed."""
        leaves = list(map(self._requests.tensor, flatten(fetches)[0]))
        given = checked_mapping(feed_dict)
        keys = list(map(self._requests.tensor, given))
        unfed = [
            node.outputs[0]
            for node in ancestors(leaves, cut=set(keys))
            if node.op == PLACEHOLDER and is_known(node.outputs[0].shape)
        ]
        request = self._requests.find(leaves, [*keys, *unfed])
        for position in request.program.size_feeds:
            if len(keys) <= position < len(request.feeds):
                raise ArgumentError(f"feed {request.feeds[position].name!r}: it decides a size")
        blanks = [np.broadcast_to(x.dtype.type(0), x.shape) for x in unfed]  # type: ignore[arg-type]
        arrays = list(map(value_for, request.feeds, [*given.values(), *blanks]))
        capacity = self._implicit_feeds.capacities.capacity(request.program, arrays)
        arrays += self._implicit_feeds.feeds(request.program, capacity)
        return self._guard.exclusively(self._backend.plan, request.program, arrays)

    def profile(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, *, repeats: int = 5
    ) -> Profile:
        """Each kernel's time in `run`, the median of `repeats`, with its nodes and their lines.

        Variables and random streams are left as they were. The result prints as a table, and
        `save_trace(path)` writes it as a Chrome trace.
        """
        feeds, count = checked_mapping(feed_dict), bounded(repeats, "repeats", 1, 10**6) or 1
        request = self._requests.find(flatten(fetches)[0], list(feeds))
        arrays = list(map(value_for, request.feeds, feeds.values()))
        measure = partial(self._backend.profile, repeats=count)
        return self._guard.exclusively(
            self._implicit_feeds.rehearse, measure, request.program, arrays
        )

    def assign(self, values: Mapping[Any, Any]) -> None:
        """Set variables, given as tensors or names, without adding nodes."""
        arrays = assigned_values(values, self._requests.tensor)
        self._guard.exclusively(self._backend.assign, arrays)

    def save(self, path: str | os.PathLike[str], variables: Any = None) -> None:
        """Write variables by name, and the random state, as safetensors. It is atomic.

        Parameters
        ----------
        variables
            By default all. Else a list of variables or names, a module, or a dict from the names
            to write to variables.
        """
        from tensorplay.files.checkpoints import RandomState, save_checkpoint

        chosen = self._graph.variables if variables is None else variables
        by_name = stored_variables(chosen, self._requests.tensor)
        with self._guard.lock:
            self._guard.require_open()
            read = partial(self._guard.exclusively, self._backend.read)
            random = RandomState(*self._implicit_feeds.random_state)
            save_checkpoint(path, by_name, read, random)

    def restore(
        self,
        path: str | os.PathLike[str],
        variables: Any = None,
        *,
        layout: Literal["torch"] | None = None,
    ) -> None:
        """Set every variable, and the random state, from a safetensors file that has just those.

        If any is missing or misshapen, nothing is restored. Values take their variables' types.

        Parameters
        ----------
        path
            The file, or the `index.json` of a model in several.
        variables
            Reads only those: a list of variables or names, a module, or a dict from names in the
            file to variables. Unless a dict chooses, it warns if the file holds a model twice
            (`w` and `w_1`) and the graph only once.
        layout
            "torch" transposes the weights of dense, recurrent and convolution layers from PyTorch's
            order of axes. It goes by the kind of layer that holds a weight, and never by its shape.
        """
        from tensorplay.files.checkpoints import load_checkpoint, warn_of_unread_copies

        chosen = self._graph.variables if variables is None else variables
        wanted = stored_variables(chosen, self._requests.tensor)
        transposed = transposed_variables(layout, variables, wanted.values())
        found = load_checkpoint(path, wanted, variables is None, transposed)
        if not isinstance(variables, Mapping):
            warn_of_unread_copies(found, self._graph)
        with self._guard.lock:
            self._guard.exclusively(partial(self._backend.assign, copy=False), found.values)
            if variables is None and found.random is not None:
                self._implicit_feeds.random_state = found.random

    def close(self) -> None:
        """Release the device's memory. The variables' values are gone."""
        with self._guard.lock:
            if not self._guard.is_closed:
                self._guard.exclusively(self._backend.close)
                self._requests.clear()
                self._guard.is_closed = True

    def __enter__(self) -> Self:
        self._guard.require_open()
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(tuple(session for session in _entered.get() if session is not self))
        self.close()

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError(
            "a session holds a device's memory, so it cannot be copied or pickled; make another "
            "for the graph or its copy, and carry values over with session.save and session.restore"
        )

    def __repr__(self) -> str:
        return f"<Session on {self._device!r}{', closed' * self._guard.is_closed}>"


def evaluate(tensor: Tensor, feed_dict: Mapping[Any, Any] | None, session: Session | None) -> Array:
    """`Tensor.eval`."""
    if isinstance(feed_dict, Session) or not isinstance(session, Session | None):
        raise ArgumentTypeError("eval takes the feeds first, and then a tp.Session as session=")
    graph = root_of(tensor.graph)
    around = (each for each in reversed(_entered.get()) if each.graph is graph)
    if session := session or next(around, None):
        return session.run(tensor, feed_dict)
    with Session(graph) as session:
        return session.run(tensor, feed_dict)
