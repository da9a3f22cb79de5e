"""Which cases of a wide sweep `make test` runs. `make slow` runs the others.

A test that is marked `sweep(count)` keeps that many of its cases. And of a test's cases on OpenCL,
one in eight is kept if it also runs on another device, since PoCL takes half a second to compile
even the smallest program. The kept cases differ in as many parameters as they can.
"""

import zlib
from collections import Counter, defaultdict

import pytest

_OPENCL_CASES_FOR_ONE = 8
# The values of a parameter that mean OpenCL: as it is, and with the schedule for GPUs.
_OPENCL = ("opencl", "gpu")


def mark_the_rest_slow(items):
    """Mark the cases that are not kept."""
    tests = defaultdict(list)
    for item in items:
        if hasattr(item, "callspec") and not item.get_closest_marker("slow"):
            tests[item.parent, item.originalname].append(item)
    for cases in tests.values():
        by_device = defaultdict(list)
        for case in cases:
            by_device[_opencl_name(case)].append(case)
        sweep = cases[0].get_closest_marker("sweep")
        for name, alike in by_device.items():
            if name and None in by_device:
                _keep(alike, -(-len(alike) // _OPENCL_CASES_FOR_ONE))
            elif sweep:
                _keep(alike, *sweep.args)


def _opencl_name(case):
    values = case.callspec.params.values()
    return next((value for value in values if isinstance(value, str) and value in _OPENCL), None)


def _keep(cases, count):
    """Keep in turn the case whose parameters' values have been kept least often."""

    def values(case):
        return [(name, id(value)) for name, value in case.callspec.params.items()]

    # In the order of a hash, so that the choice is spread over a table and seldom changes with it.
    rest, uses = sorted(cases, key=lambda case: zlib.crc32(case.name.encode())), Counter()
    for _ in range(min(count, len(cases))):
        kept = min(rest, key=lambda case: sum(uses[value] for value in values(case)))
        uses.update(values(kept))
        rest.remove(kept)
    for case in rest:
        case.add_marker(pytest.mark.slow)
