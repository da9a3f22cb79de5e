"""Running a graph."""

import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np

from tensorplay.backends import anomalies
from tensorplay.backends.base import Linked, Plan
from tensorplay.backends.discovery import open_backend
from tensorplay.backends.profile import Profile
from tensorplay.backends.supplies import Supplies
from tensorplay.compiler.program import Program, at_node, make_program, user_node
from tensorplay.graph.dtypes import Array, as_array
from tensorplay.graph.errors import (
    AnomalyError,
    ArgumentError,
    ArgumentTypeError,
    ShapeError,
    StateError,
    TensorPlayError,
    locate,
)
from tensorplay.graph.graph import Graph, ScratchGraph, default_graph, require_visible
from tensorplay.graph.growth import GrowthWatch
from tensorplay.graph.locks import new_lock
from tensorplay.graph.modes import anomalies_detected
from tensorplay.graph.nesting import flatten, rebuilder, unflatten
from tensorplay.graph.node import PLACEHOLDER, VARIABLE
from tensorplay.graph.scope import checked_device_name
from tensorplay.graph.shapes import as_integer, is_known
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry.apply import GROUP

MAX_THREADS = 1024
_MAX_PROGRAMS = 256
_form_of = attrgetter("__class__", "dtype", "shape")


@dataclass(frozen=True, eq=False)
class _Request:
    """A choice of fetches and feeds, resolved."""

    program: Program
    fetches: list[Tensor]
    feeds: list[Tensor]
    # The positions among the fetches of the groups, which give None.
    groups: list[int]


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
        How many threads "cpu" uses; by default one for each processor that the process may use.
    memory_limit
        Bytes of memory on `device`, by default its own size. A run is reordered, and its feeds and
        constants streamed, to fit; if it cannot, it raises `MemoryError` before it starts.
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
        self._supplies = Supplies(_bounded(seed, "seed", 0, 2**64 - 1))
        self._backend = open_backend(
            device,
            _bounded(threads, "threads", 1, MAX_THREADS),
            _bounded(memory_limit, "memory_limit", 1, 2**63),
        )
        self._requests: OrderedDict[Hashable, _Request] = OrderedDict()
        self._lock = new_lock()
        self._growth = GrowthWatch(self._graph)
        self._is_running = self._is_closed = False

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
        feeds = _checked_mapping(feed_dict)
        request = self._request(leaves, list(feeds))
        arrays = list(map(_converted, request.feeds, feeds.values()))
        return unflatten(structure, self._execute(request, arrays))

    def compile(self, fetches: Any, feeds: Any = ()) -> Callable[..., Any]:
        """`run` as a function of one positional array for each of `feeds`."""
        leaves, structure = flatten(fetches)
        request = self._request(leaves, flatten(feeds)[0])
        rebuild, program, groups = rebuilder(structure), request.program, request.groups
        latest = Linked()
        latest_forms: list[Any] = []

        def compiled(*values: Any) -> Any:
            """Small runs are mostly Python, so arrays like the last go straight to their runner."""
            nonlocal latest, latest_forms
            with self._lock:
                try:
                    runner = latest.runner if [*map(_form_of, values)] == latest_forms else None
                except AttributeError:
                    runner = None
                if runner is None or self._is_running or anomalies_detected.get():
                    del runner  # The back end may have to free its memory.
                    arrays = _arguments(request, values)
                    results = self._execute(request, arrays)
                    latest = self._backend.find_linked(program, arrays)
                    latest_forms = [*map(_form_of, arrays)]
                    return rebuild(results)
                try:
                    self._is_running = True
                    results = runner(values)
                finally:
                    self._is_running = False
            return rebuild(_with_groups(results, groups) if groups else results)

        return compiled

    def plan(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Plan:
        """What `run` would do, without running it. A placeholder of known shape needs no feed."""
        leaves = list(map(self._tensor, flatten(fetches)[0]))
        given = _checked_mapping(feed_dict)
        keys = list(map(self._tensor, given))
        unfed = [
            node.outputs[0]
            for node in ancestors(leaves, cut=set(keys))
            if node.op == PLACEHOLDER and is_known(node.outputs[0].shape)
        ]
        request = self._request(leaves, [*keys, *unfed])
        for position in request.program.size_feeds:
            if len(keys) <= position < len(request.feeds):
                raise ArgumentError(f"feed {request.feeds[position].name!r}: it decides a size")
        blanks = [np.broadcast_to(x.dtype.type(0), x.shape) for x in unfed]  # type: ignore[arg-type]
        arrays = list(map(_converted, request.feeds, [*given.values(), *blanks]))
        arrays += self._supplies.feeds(request.program)
        return self._exclusively(self._backend.plan, request.program, arrays)

    def profile(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, *, repeats: int = 5
    ) -> Profile:
        """Each kernel's time in `run`, the median of `repeats`, with its nodes and their lines.

        Variables and random streams are left as they were. The result prints as a table, and
        `save_trace(path)` writes it as a Chrome trace.
        """
        feeds, count = _checked_mapping(feed_dict), _bounded(repeats, "repeats", 1, 10**6) or 1
        request = self._request(flatten(fetches)[0], list(feeds))
        arrays = list(map(_converted, request.feeds, feeds.values()))
        measure = partial(self._backend.profile, repeats=count)
        return self._exclusively(self._supplies.rehearse, measure, request.program, arrays)

    def assign(self, values: Mapping[Any, Any]) -> None:
        """Set variables, given as tensors or names, without adding nodes."""
        arrays: dict[Tensor, Array] = {}
        for key, value in _checked_mapping(values).items():
            variable = self._tensor(key)
            if variable.node.op != VARIABLE or variable in arrays:
                raise ArgumentError(f"{variable!r} is not a variable, or is given twice")
            arrays[variable] = array = _converted(variable, value)
            if array.shape != variable.shape:
                error = ShapeError(f"{variable!r} cannot take a value of shape {array.shape}")
                raise at_node(error, variable.node)
        self._exclusively(self._backend.assign, arrays)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every variable by name, and the random state, as safetensors. It is atomic."""
        from tensorplay.files.checkpoints import RandomState, save_checkpoint

        with self._lock:
            values = {v: self._exclusively(self._backend.read, v) for v in self._graph.variables}
            self._require_open()
            save_checkpoint(path, values, RandomState(*self._supplies.random_state))

    def restore(self, path: str | os.PathLike[str], variables: Any = None) -> None:
        """Set every variable, and the random state, from a safetensors file that has just those.

        `variables` reads only those: a list of variables or names, a module, or a dict from names
        in the file to variables. If any is missing or misshapen, nothing is restored.
        """
        from tensorplay.files.checkpoints import load_checkpoint

        wanted = self._by_name(self._graph.variables if variables is None else variables)
        values, random = load_checkpoint(path, wanted, is_whole=variables is None)
        with self._lock:
            self._exclusively(self._backend.assign, values)
            if variables is None and random is not None:
                self._supplies.random_state = random

    def close(self) -> None:
        """Release the device's memory. The variables' values are gone."""
        with self._lock:
            if not self._is_closed:
                self._exclusively(self._backend.close)
                self._requests.clear()
                self._is_closed = True

    def __enter__(self) -> Self:
        self._require_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session on {self._device!r}{', closed' * self._is_closed}>"

    def _by_name(self, variables: Any) -> dict[str, Tensor]:
        if callable(getattr(variables, "variables", None)):
            variables = variables.variables()
        if isinstance(variables, Mapping):
            found = {name: self._tensor(key) for name, key in variables.items()}
        else:
            is_single = isinstance(variables, Tensor | str) or not isinstance(variables, Iterable)
            found = {x.name: x for x in map(self._tensor, [variables] if is_single else variables)}
        for x in found.values():
            if x.node.op != VARIABLE:
                raise ArgumentError(f"only a variable can be restored, not {x!r}")
        return found

    def _execute(self, request: _Request, arrays: list[Array]) -> list[Any]:
        if anomalies_detected.get():
            return self._run_checked(request, arrays)
        return self._run(request, arrays)

    def _run_checked(self, request: _Request, arrays: list[Array]) -> list[Any]:
        """The device looks at the results before it commits, and NumPy finds what went wrong."""
        with self._lock:
            try:
                return self._run(self._request(request.fetches, request.feeds, True), arrays)
            except AnomalyError as error:
                program = make_program(request.fetches, request.feeds, anomalies.should_inline)
                variables = [user_node(n).outputs[0] for n in program.nodes if n.op == VARIABLE]
                feeds = [*arrays, *self._supplies.feeds(program)]
                state = {variable: self._backend.read(variable) for variable in variables}
                raise (
                    self._exclusively(anomalies.find_anomaly, program, feeds, state) or error
                ) from None

    def _run(self, request: _Request, arrays: list[Array]) -> list[Any]:
        run = self._backend.run
        if request.program.supplies:
            run = partial(self._supplies.run, run)
        return _with_groups(self._exclusively(run, request.program, arrays), request.groups)

    def _exclusively(self, action: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            if self._is_closed or self._is_running:
                self._require_open()
                raise StateError(
                    "the session is in the middle of a run, or was at a fork; use another one"
                )
            try:
                self._is_running = True
                return action(*arguments)
            finally:
                self._is_running = False

    def _require_open(self) -> None:
        if self._is_closed:
            raise StateError(
                "the session is closed; run inside its `with` block, or make a new one"
            )

    def _request(
        self, fetch_keys: Sequence[Any], feed_keys: Sequence[Any], must_be_finite: bool = False
    ) -> _Request:
        fetches, feeds = list(map(self._tensor, fetch_keys)), list(map(self._tensor, feed_keys))
        key = (must_be_finite, *fetches, None, *feeds)
        with self._lock:
            self._require_open()
            if key not in self._requests:
                self._requests[key] = self._prepare(fetches, feeds, must_be_finite)
                if len(self._requests) > _MAX_PROGRAMS:
                    self._requests.popitem(last=False)
            self._requests.move_to_end(key)
            return self._requests[key]

    def _prepare(
        self, fetches: list[Tensor], feeds: list[Tensor], must_be_finite: bool
    ) -> _Request:
        seen = set()
        for feed in feeds:
            if feed in seen or feed.node.op == GROUP:
                problem = "is fed twice" if feed in seen else "has no value, and cannot be fed"
                raise ArgumentError(f"{feed.name!r} {problem}")
            seen.add(feed)
        program = make_program(fetches, feeds, self._backend.should_inline, must_be_finite)
        groups = [i for i, x in enumerate(fetches) if x.node.op == GROUP]
        return _Request(program, fetches, feeds, groups)

    def _tensor(self, key: Any) -> Tensor:
        if isinstance(key, str):
            return self._graph[key]
        if not isinstance(key, Tensor):
            raise ArgumentTypeError(f"expected a tensor or its name, not {key!r}")
        if key.graph is not self._graph and not isinstance(key.graph, ScratchGraph):
            require_visible(key, self._graph)
        return key


def _with_groups(results: list[Any], positions: list[int]) -> list[Any]:
    for position in positions:
        results.insert(position, None)
    return results


def _arguments(request: _Request, values: Sequence[Any]) -> list[Array]:
    if len(values) != len(request.feeds):
        names = [feed.name for feed in request.feeds]
        raise ArgumentTypeError(f"expected an array for each of {names}, not {len(values)}")
    return list(map(_converted, request.feeds, values))


def _converted(tensor: Tensor, value: Any) -> Array:
    if type(value) is np.ndarray and value.dtype == tensor._spec.dtype:
        return value
    try:
        return as_array(value, tensor.dtype)
    except TensorPlayError as error:
        locate(error, f"the value for {tensor.name!r}, a {tensor.spec}", tensor.node.source)
        raise


def _checked_mapping(values: Any) -> Mapping[Any, Any]:
    if values is None:
        return {}
    if not isinstance(values, dict | Mapping):
        raise ArgumentTypeError(
            f"expected a dict from tensors to values, not a {type(values).__name__}"
        )
    return values


def _bounded(value: Any, what: str, lowest: int, highest: int) -> int | None:
    if value is None:
        return None
    if not lowest <= as_integer(value, what) <= highest:
        raise ArgumentError(f"{what} must be from {lowest} to {highest}, not {value}")
    return int(value)
