"""What a profile and a plan say of each node."""

from collections import Counter
from collections.abc import Mapping

from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.node import Node
from tensorplay.runtime.backend import Plan
from tensorplay.runtime.profile import Profile


def costs_of(
    numbers: Mapping[Node, int], profile: Profile | None, plan: Plan | None
) -> dict[str, object]:
    """The page's data on a run, with nodes by their numbers."""
    for name, given, kind in (("profile", profile, Profile), ("plan", plan, Plan)):
        if not (given is None or isinstance(given, kind)):
            raise ArgumentTypeError(
                f"{name} must be what session.{name} returns, not a {type(given).__name__}"
            )

    def number(node: Node) -> int:
        if node not in numbers:
            raise ArgumentError(f"the run is of another graph: this one has no such {node!r}")
        return numbers[node]

    costs: dict[str, object] = {}
    host: set[int] = set()
    if profile is not None:
        costs["kernels"] = [
            {
                "name": k.name,
                "seconds": k.seconds,
                "calls": k.calls,
                "nodes": [*map(number, k.nodes)],
            }
            for k in profile.kernels
        ]
        host |= {number(node) for k in profile.kernels if k.name == "host" for node in k.nodes}
    if plan is not None:
        alive: Counter[int] = Counter()
        for held in plan.alive_at_peak:
            if held.node is not None:
                alive[number(held.node)] += held.bytes
        costs |= {"alive": list(alive.items()), "peak": plan.peak_bytes}
        host |= set(map(number, plan.host_nodes))
    spots = {(number(s.node), s.reason) for run in (profile, plan) if run for s in run.slow_spots}
    return costs | {"host": sorted(host), "slow": sorted(spots)}
