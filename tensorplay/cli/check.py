"""`tensorplay check`."""

from collections.abc import Sequence

from tensorplay.cli.ops import known_provider, resolve
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.text import printable
from tensorplay.registry.table import all_ops
from tensorplay.testing.checks import KERNEL_CHECKS
from tensorplay.testing.conformance import run_checks


def check_ops(names: Sequence[str], provider: str | None, devices: Sequence[str]) -> int:
    """Check the ops, or all of them, and return how many fail."""
    chosen = list(map(resolve, names)) or all_ops()
    chosen = [op for op in chosen if known_provider(provider) in (None, op.provider)]
    if len(chosen) < len(names):
        raise ArgumentError(f"not every op that is named is from {provider!r}")
    failed = 0
    for op in chosen:
        outcomes = list(run_checks(op, devices))
        failures = [each for each in outcomes if each.status == "failed"]
        passed = sum(each.status == "passed" for each in outcomes)
        failed += bool(failures)
        verdict = "FAILED" if failures else "ok" if passed else "not checked"
        print(f"{op.name}: {verdict}, {passed} checks passed", flush=True)
        untried = [
            e for e in outcomes if e.status == "skipped" and e.check in KERNEL_CHECKS.values()
        ]
        for each in outcomes if names else failures + untried:
            detail = "\n      ".join(map(printable, each.detail.splitlines()))
            print(f"  {each.status:<8}{each.check}{': ' * bool(detail)}{detail}")
    print(f"{failed} of {len(chosen)} ops failed")
    return failed
