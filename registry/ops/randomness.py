"""Random bits, as a hash of a key and a position. They are the same on every device."""

import numpy as np

from tensorplay.graph.dtypes import DType
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.apply import as_type
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, NoGradient, sample
from tensorplay.registry.ops.elementwise import DISCRETE
from tensorplay.registry.parameters import COUNT

STREAM_KEY = "stream_key"
UINT64: DType = np.dtype("uint64")

# The session supplies it: a hash of its seed, the stream's number, and the runs that have used it.
stream_key: Builder = built_in(
    STREAM_KEY,
    Kind.SOURCE,
    operands="",
    attrs={"stream": COUNT},
    infer=lambda stream: TensorSpec((), UINT64),
    gradient=NoGradient("it is random bits"),
)


def _split_mix(key: Tensor, position: Tensor) -> Tensor:
    """Output `position` of SplitMix64 (Steele, Lea and Flood, 2014), seeded with `key`."""
    bits = key + (as_type(position, UINT64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


random_bits: Builder = built_in(
    "random_bits",
    Kind.ELEMENTWISE,
    operands="key position",
    expand=_split_mix,
    gradient=DISCRETE,
    samples=lambda draw: [
        sample(np.uint64(7), np.arange(count).reshape(shape))
        for count, shape in [(38, (2, 19)), (1, ()), (0, (0, 3))]
    ],
)
