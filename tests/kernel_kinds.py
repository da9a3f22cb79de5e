"""Checking the kinds of kernel, whose table is in tensorplay/testing/kernel_kinds.py.

As a script it checks them all under one schedule, with a buffer of its own for each tensor: a
simulator cannot see an overrun inside an arena.
"""

import sys
from dataclasses import replace

from support import Feeds, assert_same, run

import tensorplay as tp
from tensorplay.testing.kernel_kinds import KINDS


def check_kind(name, device, unknown_sizes=False):
    function, *arrays = KINDS[name]
    feeds = Feeds(unknown_sizes and not name.startswith("convolution"))
    outputs = function(*map(feeds, arrays))
    pairs = zip(run(outputs, feeds, device), run(outputs, feeds, "reference"), strict=True)
    for actual, expected in pairs:
        assert_same(actual, expected)


def main(schedule, names):
    from tensorplay.backends.opencl import device
    from tensorplay.compiler.codegen.gpu import scatters
    from tensorplay.compiler.plan.memory import Place
    from tensorplay.runtime import layouts

    def apart(sizes, *_):
        return {b: Place(i, 0) for i, b in enumerate(sizes)}, [max(n, 1) for n in sizes.values()]

    real = device.abilities_of
    device.abilities_of = lambda d: replace(real(d), is_processor=schedule == "vectors")
    layouts.place_buffers = apart
    # Every owner of a scatter reads all its indices, which a simulator does slowly.
    scatters._MOST_OWNERS = 4
    # A buffer at a freed one's address gets false reports of uninitialised values: none is freed.
    kept = []

    class Kept(device.cl.Buffer):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            kept.append(self)

    device.cl.Buffer = Kept
    assert "Oclgrind" in device.OpenClDevice("opencl").name
    for name in names or KINDS:
        with tp.Graph():
            check_kind(name, "opencl")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
