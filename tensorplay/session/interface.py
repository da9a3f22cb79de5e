"""`tp.Session`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Literal, NoReturn, Self, overload

import numpy as np

from tensorplay.backends.discovery import open_backend
from tensorplay.graph.aliases import Feeds, Nested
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
    Stored,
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
_entered: ContextVar[tuple[Session, ...]] = ContextVar("entered", default=())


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

    Examples
    --------
    >>> count = tp.Variable(0)
    >>> with tp.Session() as session:
    ...     step = count.assign_add(1)
    ...     print(session.run(step), session.run(step))
    1 2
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

    @overload
    def run(self, fetches: Tensor | str, feed_dict: Feeds | None = None) -> Array: ...
    @overload
    def run(self, fetches: list[Tensor], feed_dict: Feeds | None = None) -> list[Array]: ...
    @overload
    def run(self, fetches: object, feed_dict: Feeds | None = None) -> Nested: ...
    def run(self, fetches: Nested, feed_dict: Feeds | None = None) -> Nested:
        """Compute some tensors, and make the assignments that they need.

        A run is a transaction: reads see the variables as they were at its start, assignments
        commit together at its end, and a run that raises changes nothing.

        Parameters
        ----------
        fetches
            A tensor or its name, or several nested in lists, tuples and dicts.
        feed_dict
            Values by tensor or name. Any tensor can be fed, and each placeholder that the fetches
            need must be. A value is converted to its tensor's type where that keeps its meaning.

        Returns
        -------
        arrays
            New NumPy arrays, nested as `fetches` is. A `tp.group` or an optimiser's step gives
            None.

        Examples
        --------
        >>> x = tp.placeholder("float32", (None,))
        >>> tp.Session().run({"double": 2 * x}, {x: [1, 2]})
        {'double': array([2., 4.], dtype=float32)}
        """
        self._growth.note_run()
        leaves, structure = flatten(fetches)
        feeds = checked_mapping(feed_dict)
        request = self._requests.find(leaves, list(feeds))
        arrays = list(map(value_for, request.feeds, feeds.values()))
        return unflatten(structure, self._executor.execute(request, arrays))

    def compile(self, fetches: Nested, feeds: Nested = ()) -> Callable[..., Nested]:
        """`run` for one choice of fetches and feeds, as a function that costs less to call.

        Parameters
        ----------
        fetches
            As for `run`.
        feeds
            The tensors that each call feeds, or their names, in a list.

        Returns
        -------
        callable
            It takes a positional array for each of `feeds`, and returns what `run` would.

        Examples
        --------
        >>> x = tp.placeholder("float64", ())
        >>> cube = tp.Session().compile(x**3, [x])
        >>> float(cube(2.0))
        8.0
        """
        leaves, structure = flatten(fetches)
        request = self._requests.find(leaves, flatten(feeds)[0])
        return self._executor.function(request, rebuilder(structure))

    def plan(self, fetches: Nested, feed_dict: Feeds | None = None) -> Plan:
        """What `run` would do, without running it.

        Parameters
        ----------
        fetches, feed_dict
            As for `run`, but a placeholder of known shape needs no feed, unless its value decides a
            size.

        Returns
        -------
        Plan
            It has the run's `kernels` and their `source`, its `flops`, `peak_bytes`,
            `alive_at_peak`, `host_nodes`, `transfers` and `slow_spots`.
        """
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
        blanks = [np.broadcast_to(x.dtype.type(0), x.shape) for x in unfed]
        arrays = list(map(value_for, request.feeds, [*given.values(), *blanks]))
        capacity = self._implicit_feeds.capacities.capacity(request.program, arrays)
        arrays += self._implicit_feeds.feeds(request.program, capacity)
        return self._guard.exclusively(self._backend.plan, request.program, arrays)

    def profile(
        self, fetches: Nested, feed_dict: Feeds | None = None, *, repeats: int = 5
    ) -> Profile:
        """Time each kernel of a run. Variables and random streams are left as they were.

        Parameters
        ----------
        fetches, feed_dict
            As for `run`.
        repeats
            How many runs are timed, after one that is not. Each kernel gets its median.

        Returns
        -------
        Profile
            It prints as a table of kernels with their nodes and the lines that built those. Its
            `save_trace(path)` writes a Chrome trace.
        """
        feeds, count = checked_mapping(feed_dict), bounded(repeats, "repeats", 1, 10**6) or 1
        request = self._requests.find(flatten(fetches)[0], list(feeds))
        arrays = list(map(value_for, request.feeds, feeds.values()))
        measure = partial(self._backend.profile, repeats=count)
        return self._guard.exclusively(
            self._implicit_feeds.rehearse, measure, request.program, arrays
        )

    def assign(self, values: Feeds) -> None:
        """Set variables now, without adding nodes to the graph.

        Parameters
        ----------
        values
            Values by variable or name. Each has its variable's shape, and is converted as a feed
            is.
        """
        arrays = assigned_values(values, self._requests.tensor)
        self._guard.exclusively(self._backend.assign, arrays)

    def save(self, path: str | os.PathLike[str], variables: Stored | None = None) -> None:
        """Write variables by name, and the random state, as a safetensors file.

        Parameters
        ----------
        path
            The file. It is replaced atomically, so an interrupted call leaves the old one whole.
        variables
            By default all. Else a list of variables or names, a module, or a dict from the names to
            write to variables.

        Examples
        --------
        >>> w, session = tp.Variable(1.0, name="w"), tp.Session()
        >>> session.save("model.safetensors")
        >>> session.assign({w: 2.0})
        >>> session.restore("model.safetensors")
        >>> float(session.run(w))
        1.0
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
        variables: Stored | None = None,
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


def evaluate(tensor: Tensor, feed_dict: Feeds | None, session: Session | None) -> Array:
    """`Tensor.eval`."""
    if isinstance(feed_dict, Session) or not isinstance(session, Session | None):
        raise ArgumentTypeError("eval takes the feeds first, and then a tp.Session as session=")
    graph = root_of(tensor.graph)
    around = (each for each in reversed(_entered.get()) if each.graph is graph)
    if session := session or next(around, None):
        return session.run(tensor, feed_dict)
    with Session(graph) as session:
        return session.run(tensor, feed_dict)
