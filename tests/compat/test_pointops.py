"""pointops' documented layouts and padding. It builds only for CUDA, so it is not run here."""

import pytest
import torch

from riconv_ext.compat import pointops


def line(*xs):
    return torch.tensor([[float(x), 0, 0] for x in xs])


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


XYZ, OFFSET = line(0, 1, 3, 7, 0, 2), ints(4, 6)
NEW_XYZ, NEW_OFFSET = line(3, 2), ints(1, 2)
FEATURES = 10 * torch.arange(1.0, 7)[:, None]


def test_offsets_and_batches():
    assert pointops.offset2batch(ints(2, 2, 3)).tolist() == [0, 0, 2]
    assert torch.equal(pointops.batch2offset(torch.tensor([0, 0, 2])), ints(2, 2, 3))


@pytest.mark.parametrize("sample", [pointops.farthest_point_sampling, pointops.furthestsampling])
def test_sampling(sample):
    assert torch.equal(sample(XYZ, OFFSET, ints(3, 6)), ints(0, 3, 2, 4, 5, 4))


def test_neighbours_are_unsquared_and_each_dialect_pads_in_its_own_way():
    idx, distances = pointops.knn_query(3, XYZ, OFFSET, NEW_XYZ, NEW_OFFSET)
    assert torch.equal(idx, ints([2, 1, 0], [5, 4, -1]))
    assert distances.tolist() == [[0, 2, 3], [0, 2, 1e5]]
    idx, old_distances = pointops.knnquery(3, XYZ, NEW_XYZ, OFFSET, NEW_OFFSET)
    assert torch.equal(idx, ints([2, 1, 0], [5, 4, 4])) and torch.equal(old_distances, distances)
    own = [[i] for i in range(6)]
    assert pointops.knn_query(1, XYZ, OFFSET)[0].tolist() == own
    assert pointops.knnquery(1, XYZ, None, OFFSET, OFFSET)[0].tolist() == own


def test_a_ball_spreads_its_sample_over_a_shell_and_keeps_its_centre():
    xyz, offset, query = line(*range(9, -1, -1)), ints(10), (line(0, 50), ints(2))
    idx, distances = pointops.ball_query(4, 8, 0, xyz, offset, *query)
    assert idx.tolist() == [[9, 7, 5, 3], [-1] * 4]
    assert distances.tolist() == [[0, 2, 4, 6], [1e5] * 4]
    assert pointops.ball_query(4, 5, 3, xyz, offset, *query)[0][0].tolist() == [9, 6, 5, -1]
    assert pointops.ball_query(2, 1, 0, xyz, offset, line(50), ints(1))[0].tolist() == [[-1, -1]]
    with pytest.raises(ValueError, match="below max_radius"):
        pointops.ball_query(4, 1, 1, xyz, offset)


def test_a_random_ball_reaches_all_that_is_inside_and_nothing_else():
    xyz = line(*range(10))
    idx, distances = pointops.random_ball_query(2, 5, 0, xyz, ints(10), line(*[0] * 99), ints(99))
    assert idx.unique().tolist() == [0, 1, 2, 3, 4] and (idx[:, 0] != idx[:, 1]).all()
    assert torch.equal(distances, idx.float())


def test_grouping():
    idx = ints([2, 1, 0], [5, 4, -1])
    grouped = pointops.grouping(idx, FEATURES, XYZ, NEW_XYZ, with_xyz=True)
    assert grouped[..., 0].tolist() == [[0, -2, -3], [0, -2, 0]]
    assert grouped[..., 3].tolist() == [[30, 20, 10], [60, 50, 0]]
    for features in (
        pointops.grouping(idx, FEATURES, XYZ),
        pointops.grouping(FEATURES, idx),
        pointops.grouping2(FEATURES, idx),
    ):
        assert torch.equal(features, grouped[..., 3:])

    clouds = FEATURES, XYZ, OFFSET, NEW_XYZ, NEW_OFFSET
    older = 3, XYZ, NEW_XYZ, FEATURES, None, OFFSET, NEW_OFFSET
    for found in (
        pointops.knn_query_and_group(*clouds, nsample=3, with_xyz=True),
        pointops.ball_query_and_group(*clouds, max_radio=3.5, nsample=3, with_xyz=True),
        pointops.query_and_group(*older),
    ):
        assert torch.equal(found[0], grouped) and torch.equal(found[1], idx)
    assert torch.equal(pointops.query_and_group(*older, with_feat=False), idx)
    assert pointops.queryandgroup(*older)[1, 2].tolist() == [-2, 0, 0, 50]
    with pytest.raises(NotImplementedError, match="dilation"):
        pointops.query_and_group(*older, dilation=1)


def test_interpolation_is_by_inverse_distance():
    out = pointops.interpolation(XYZ, line(4, 2), FEATURES, OFFSET, NEW_OFFSET)
    assert out.flatten().tolist() == pytest.approx([(30 + 20 / 3 + 40 / 3) / (1 + 2 / 3), 60])


def test_subtraction_and_aggregation():
    values, idx = torch.rand(5, 4), torch.randint(5, (5, 3), dtype=torch.int32)
    position, weight = torch.rand(5, 3, 4), torch.rand(5, 3, 2)
    assert torch.equal(
        pointops.subtraction(values, 2 * values, idx), values[:, None] - 2 * values[idx]
    )
    want = ((values[idx] + position) * weight[..., [0, 1, 0, 1]]).sum(1)
    torch.testing.assert_close(pointops.aggregation(values, position, weight, idx), want)
