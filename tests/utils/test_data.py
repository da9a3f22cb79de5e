import numpy as np
import pytest

import tensorplay as tp
from tensorplay.utils.data import DataLoader


def refilling():
    row = np.zeros(1, int)
    for row[0] in range(4):
        yield row


class Stream:
    def __len__(self):
        return 4

    def __iter__(self):
        return iter(np.arange(4)[:, None])

    def __getitem__(self, position):
        raise NotImplementedError


class Sampled:
    batch_size, batch_sampler = None, ([0, 1, 2], [3])

    def __iter__(self):
        return (np.array(rows)[:, None] for rows in self.batch_sampler)


@pytest.mark.parametrize("source", [refilling, Stream, Sampled])
def test_each_example_of_a_stream_comes_once(source):
    assert [batch.tolist() for batch in DataLoader(source(), 2)] == [[[0], [1]], [[2], [3]]]


def test_a_list_in_a_table_is_a_column():
    (batch,) = DataLoader({"x": np.eye(2), "y": [4, 5]}, 2)
    assert (batch["x"].tolist(), batch["y"].tolist()) == ([[1, 0], [0, 1]], [4, 5])


def test_a_shard_is_a_pair():
    with pytest.raises(tp.TensorPlayError, match="rank, size"):
        DataLoader([1], shard=1)


@pytest.mark.parametrize("epoch", [0, 3])
def test_an_iterator_serves_one_epoch_whatever_its_number(epoch):
    fresh, lasting = (DataLoader(source, 2, True, seed=1) for source in (refilling(), Stream()))
    fresh.epoch, expected = epoch, [np.array(list(lasting)) for _ in range(epoch + 1)][-1]
    np.testing.assert_array_equal(list(fresh), expected)
    fresh.epoch = 0
    with pytest.raises(tp.TensorPlayError, match="used up"):
        iter(fresh)
