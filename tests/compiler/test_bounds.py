"""Generated code stays inside its buffers: each one ends where an unreadable page begins."""

import numpy as np
import pytest
from fuzzing.guards import guarded
from random_graphs import check_random_graph
from support import evaluate

import tensorplay as tp


@pytest.mark.sweep(8)
@pytest.mark.parametrize("seed", range(200, 230))
def test_no_kernel_touches_a_neighbouring_page(seed):
    with guarded("cpu", at_end=seed % 4 != 0):
        check_random_graph(seed, "cpu")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("length", [3, 18, 21, 27])
def test_a_masked_load_in_a_partial_vector_reads_only_its_lanes(length, dtype):
    def compare(xp, a, b, c):
        return [xp.concat([a, b]) >= c, xp.pad(c[1:] * a, ((1, 0), (0, 0))).astype("bool")]

    c = np.arange(2 * length, dtype=dtype).reshape(2, length) % 5
    operands = c[1:], c[:1], c
    with guarded("cpu"):
        results = evaluate(lambda *xs: compare(tp, *xs), *operands)
    np.testing.assert_array_equal(results, compare(np, *operands))
