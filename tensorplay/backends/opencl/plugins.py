"""Calling a plugin's OpenCL kernel on a run's own buffers."""

from collections.abc import Callable, Sequence
from typing import cast

from tensorplay.backends.opencl.queue import Queue
from tensorplay.compiler.frontend.program import at_node
from tensorplay.compiler.plan.steps import PluginCall
from tensorplay.graph.errors import adopt
from tensorplay.runtime.device import Layout, Region


def plugin_launcher(
    queue: Queue, layout: Layout, call: PluginCall, regions: Sequence[Region]
) -> Callable[[], None]:
    """Wrap the buffers as pyopencl's arrays, and return what gives them to the kernel."""
    from pyopencl.array import Array  # It takes a twentieth of a second to import.

    node, native = layout.node(call.node), queue.native
    function = cast(Callable[..., object], layout.plugin_kernels[node].function)
    arrays = [
        Array(native, layout.sizes.shape(x), x.dtype, data=region.memory, offset=region.offset)
        for x, region in zip((*node.inputs, *node.outputs), regions, strict=True)
    ]

    def enqueue() -> None:
        try:
            returned = function(native, *arrays)
            if isinstance(returned, Array) and not any(returned.base_data is m for m, _ in regions):
                raise TypeError("it returned a new array; write into the outputs that it is given")
        except Exception as error:
            adopted = at_node(adopt(error, f"the kernel of {node.op!r} failed"), node)
            raise adopted from (error.__cause__ if adopted is error else error)

    return enqueue
