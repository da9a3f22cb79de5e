"""Attention and its gradients: choosing between kernels that store no scores and the expansion."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tensorplay.compiler.codegen.library import attention_gpu, attention_tiles
from tensorplay.compiler.codegen.library.attention_groups import group_for
from tensorplay.compiler.codegen.library.attention_writer import Problem
from tensorplay.compiler.codegen.library.calls import LibraryCall, LibraryOp, Operand, real_sizes
from tensorplay.compiler.target import Target
from tensorplay.compiler.tensor_ir.emitter import broadcast
from tensorplay.graph.shapes import TensorSpec

# With fewer queries, keys or pairs the expansion is quicker, and its scores are small. It also
# reads a view, such as part of a key-value cache, without a copy, and lets a mask stretch a single
# query or key.
_FEWEST_QUERIES, _FEWEST_KEYS, _FEWEST_PAIRS = 2, 3, 64
# On a GPU, the registers of a work-group hold the sums of rows with up to this many features.
_MOST_FEATURES = 512
# A work-group goes through all the rows of the other side, which may have this many elements.
_LONGEST_WALK, _LONGEST_WALK_OF_FEW = 2**21, 2**14
# A block's rows of scores have at most so many bytes, and so many vectors.
_BLOCK_BYTES, _BLOCK_VECTORS = 256, 8
# Up to this many blocks of queries, much of the last would be padding or hidden, so it is halved.
_FEW_BLOCKS = 3
# A part of a head's gradients must repay its own sums. It has at least this many queries for each
# task that there would be without the split.
_QUERIES_FOR_SPLIT = 32

_INPUTS = ("query", "key", "value", "mask")
_BEFORE_INPUTS = ("grad", "mean_slope", "shift", "total")


def _choose(inputs: Sequence[TensorSpec], target: Target, is_causal: bool) -> str | None:
    """The gradients follow this choice, since they must find the very same scores."""
    (*_, queries, features), (*_, keys, _), (*_, value_features) = map(real_sizes, inputs[:3])
    is_small = queries < _FEWEST_QUERIES or keys < _FEWEST_KEYS or queries * keys < _FEWEST_PAIRS
    if is_small or not features or not value_features:
        return None
    if not target.has_vectors:
        widest, (shorter, longer) = max(features, value_features), sorted((queries, keys))
        # With a short side the scores are no larger than the operands, and blocks would be too few.
        most = _LONGEST_WALK if shorter > widest else _LONGEST_WALK_OF_FEW
        group = group_for((features, value_features), shorter, inputs[0].dtype.itemsize, target)
        if group is None or widest > _MOST_FEATURES or longer * widest > most:
            return None
        return f"groups {features} {value_features} {group.side} {group.rows} {group.depth}"
    lanes = target.vector_bytes // inputs[0].dtype.itemsize
    width = lanes * min(_BLOCK_BYTES // target.vector_bytes, _BLOCK_VECTORS)
    width //= 2 if queries <= _FEW_BLOCKS * width else 1
    while width > lanes and width >= 2 * queries:
        width //= 2
    return f"tiles {features} {value_features} {width}"


def _choose_gradients(inputs: Sequence[TensorSpec], target: Target, is_causal: bool) -> str | None:
    algorithm = _choose(inputs[len(_BEFORE_INPUTS) :], target, is_causal)
    if algorithm is None or not target.has_vectors:
        return algorithm
    *batch, queries, _ = real_sizes(inputs[0])
    parts, tasks = 1, math.prod(batch)
    while 4 * tasks < target.parallel_tasks and 2 * parts * tasks * _QUERIES_FOR_SPLIT <= queries:
        parts, tasks = 2 * parts, 2 * tasks
    return f"{algorithm} {parts}"


def _build(
    write: Callable[..., LibraryCall],
    is_backward: bool,
    *arguments: Operand | int,
    target: Target,
    is_causal: bool,
) -> LibraryCall:
    """The numbers of features come with the algorithm's name, so they are never symbols."""
    operands = [each for each in arguments if isinstance(each, Operand)]
    features, value_features, *options = (each for each in arguments if isinstance(each, int))
    buffers = dict(zip(_BEFORE_INPUTS * is_backward + _INPUTS, operands, strict=False))
    widths = {"query": features, "key": features, "value": value_features, "grad": value_features}
    for name in widths.keys() & buffers.keys():
        buffers[name] = buffers[name]._replace(shape=(*buffers[name].shape[:-1], widths[name]))
    queries, keys = buffers["query"].shape[-2], buffers["key"].shape[-2]
    batch = broadcast(*(operand.shape[:-2] for operand in operands))
    problem = Problem(buffers, batch, queries, keys, features, value_features, is_causal, target)
    if is_backward:
        problem = problem.with_buffers(
            of_query=(queries, features), of_key=(keys, features), of_value=(keys, value_features)
        )
    else:
        problem = problem.with_buffers(
            result=(queries, value_features), shift=(queries, 1), total=(queries, 1)
        )
    return write(problem, *options)


ATTENTION = LibraryOp(
    _choose,
    {
        "tiles": partial(_build, attention_tiles.forward, False),
        "groups": partial(_build, attention_gpu.forward, False),
    },
)
ATTENTION_GRADIENTS = LibraryOp(
    _choose_gradients,
    {
        "tiles": partial(_build, attention_tiles.backward, True),
        "groups": partial(_build, attention_gpu.backward, True),
    },
)
