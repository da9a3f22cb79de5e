"""Running a request on the device.

Most of a small run's time is spent in this Python code, so it makes few function calls.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from tensorplay.backends import anomalies
from tensorplay.compiler.frontend.program import make_program, user_node
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import AnomalyError, ArgumentTypeError
from tensorplay.graph.modes import anomalies_detected
from tensorplay.graph.node import VARIABLE
from tensorplay.registry import ops
from tensorplay.runtime.backend import Backend, Linked
from tensorplay.runtime.float_mode import is_default_float_mode
from tensorplay.runtime.implicit_feeds import ImplicitFeeds
from tensorplay.session.arguments import value_for
from tensorplay.session.guard import Guard
from tensorplay.session.requests import Request, Requests

_form_of = attrgetter("__class__", "dtype", "shape")


@dataclass(frozen=True, eq=False)
class Executor:
    """The parts of a session that a run needs."""

    backend: Backend
    implicit_feeds: ImplicitFeeds
    requests: Requests
    guard: Guard

    def execute(self, request: Request, arrays: list[Array]) -> list[Any]:
        """A result for each fetch, from an array for each feed."""
        if anomalies_detected.get():
            return self._run_checked(request, arrays)
        return self._run(request, arrays)

    def function(self, request: Request, rebuild: Callable[[list[Any]], Any]) -> Callable[..., Any]:
        """`execute` as a function of positional values, whose results `rebuild` nests."""
        guard, program, valueless = self.guard, request.program, request.valueless
        latest = Linked()
        latest_forms: list[Any] = []

        def compiled(*values: Any) -> Any:
            """The fast path: arrays with the last call's shapes and types reuse its runner."""
            nonlocal latest, latest_forms
            with guard.lock:
                try:
                    runner = latest.runner if [*map(_form_of, values)] == latest_forms else None
                except AttributeError:
                    runner = None
                is_usual = is_default_float_mode() and not anomalies_detected.get()
                if runner is None or guard.is_running or not is_usual:
                    del runner  # The back end may have to free its memory.
                    arrays = _arguments(request, values)
                    results = self.execute(request, arrays)
                    latest = self.backend.find_linked(program, arrays)
                    latest_forms = [*map(_form_of, arrays)]
                    return rebuild(results)
                try:
                    guard.is_running = True
                    results = runner(values)
                finally:
                    guard.is_running = False
            return rebuild(_with_nones(results, valueless) if valueless else results)

        return compiled

    def _run_checked(self, request: Request, arrays: list[Array]) -> list[Any]:
        """Run with a check for NaN and infinity. If it fails, a NumPy run finds their origin."""
        with self.guard.lock:
            checked = self.requests.find(request.fetches, request.feeds, True)
            try:
                return self._run(checked, arrays)
            except AnomalyError as error:
                program = make_program(request.fetches, request.feeds, anomalies.should_inline)
                variables = [user_node(n).outputs[0] for n in program.nodes if n.op == VARIABLE]
                capacity = self.implicit_feeds.capacities.capacity(checked.program, arrays)
                feeds = [*arrays, *self.implicit_feeds.feeds(program, capacity)]
                state = {variable: self.backend.read(variable) for variable in variables}
                with ops.Transcript(is_closed=True).attempt():
                    found = self.guard.exclusively(anomalies.find_anomaly, program, feeds, state)
                raise found or error from None

    def _run(self, request: Request, arrays: list[Array]) -> list[Any]:
        run = self.backend.run
        if request.program.implicit_feeds:
            run = partial(self.implicit_feeds.run, run)
        return _with_nones(self.guard.exclusively(run, request.program, arrays), request.valueless)


def _with_nones(results: list[Any], positions: list[int]) -> list[Any]:
    for position in positions:
        results.insert(position, None)
    return results


def _arguments(request: Request, values: Sequence[Any]) -> list[Array]:
    if len(values) != len(request.feeds):
        names = [feed.name for feed in request.feeds]
        raise ArgumentTypeError(f"expected an array for each of {names}, not {len(values)}")
    return list(map(value_for, request.feeds, values))
