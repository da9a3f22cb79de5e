import pytest
from random_graphs import check_random_graph


@pytest.mark.sweep(30)
@pytest.mark.parametrize("seed", range(120))
def test_cpu(seed):
    check_random_graph(seed, "cpu")


@pytest.mark.sweep(2)
@pytest.mark.parametrize("seed", range(12))
def test_opencl(seed, opencl):
    check_random_graph(seed, opencl)
