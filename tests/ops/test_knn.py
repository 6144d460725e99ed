import pytest
import torch
from support import assert_matches_reference, lattice, surface, with_nan_padding

import riconv_ext as rx


@pytest.mark.parametrize(
    ("size", "k"),
    [
        (1, 1),
        (31, 31),
        (33, 1),
        (129, 16),
        (255, 17),
        (513, 33),
        (1025, 64),
        (2049, 65),
        (700, 300),
    ],
)
def test_ties_are_ordered_by_index(device, dtype, size, k):
    assert_matches_reference("knn", device, lattice(2, 11, 7, dtype), lattice(2, size, 7, dtype), k)


@pytest.mark.parametrize("k", [1, 8, 32, 64, 128])
def test_matches_reference_on_surfaces(device, dtype, k):
    assert_matches_reference("knn", device, surface(2, 19, dtype), surface(2, 600, dtype), k)


@pytest.mark.parametrize("k", [1, 2, 7, 20])
@pytest.mark.parametrize(("size", "side"), [(70, 3), (900, 1), (900, 3), (900, 12)])
def test_many_queries_for_a_few_neighbours(device, dtype, size, side, k):
    queries, points = lattice(1, 301, 14, dtype), lattice(1, size, side, dtype)
    assert_matches_reference("knn", device, queries, points, k)


def test_k_of_4000(device):
    assert_matches_reference("knn", device, lattice(1, 3, 30), lattice(1, 4100, 30), 4000)


def test_all_points_equal(device):
    assert_matches_reference("knn", device, surface(1, 5), torch.ones(1, 900, 3).double(), 20)


def test_ragged(device, dtype):
    lengths, asked = torch.tensor([40, 5, 0, -1, 41]), torch.tensor([2, 9, 4, 0, 10])
    points, queries = surface(5, 40, dtype), surface(5, 9, dtype)
    points, queries = with_nan_padding(points, lengths), with_nan_padding(queries, asked)
    assert_matches_reference(
        "knn", device, queries, points, 8, lengths=lengths, query_lengths=asked
    )
    found = rx.knn(queries.to(device), points.to(device), 8, lengths=lengths.to(device))
    assert found[0][1, :, 5:].isposinf().all() and (found[1][1, :, 5:] == -1).all()


@pytest.mark.parametrize("bad", [torch.nan, -torch.nan, torch.inf])
def test_distances_that_are_not_finite_come_last(device, bad):
    points, queries = surface(1, 70, torch.float32), surface(1, 4, torch.float32)
    points[0, [3, 50], 0] = queries[0, 1, 0] = bad
    for k in 5, 70:
        got = rx.knn(queries.to(device), points.to(device), k)
        want = rx.reference.knn(queries, points, k)
        torch.testing.assert_close([x.cpu() for x in got], list(want), equal_nan=True)
