import pytest
import torch
from support import assert_close, rotated, scrambled, surface, with_nan_padding

import riconv_ext as rx
from riconv_ext.models import Autoencoder, Classifier, PointNet, Segmenter, SixWaysUp

INVARIANT = {
    "classifier": lambda: Classifier(5, points=256),
    "six_ways_up": lambda: SixWaysUp(5, points=256),
    "segmenter": lambda: Segmenter(5, points=256),
    "autoencoder": lambda: Autoencoder(width=16, points=256),
}


def answers(build):
    """The model's output for the first points, with statistics that make it vary with its input."""
    model = build().double()
    with torch.no_grad():
        for norm in model.modules():
            if isinstance(norm, torch.nn.BatchNorm1d):
                norm.momentum = 1.0
        model(surface(8, 200))
    model.eval()
    if isinstance(model, Segmenter):
        return lambda points: model(points)[:, :150]
    return model.encode if isinstance(model, Autoencoder) else model


@pytest.mark.parametrize("build", [*INVARIANT.values(), lambda: PointNet(5, points=256)])
@pytest.mark.parametrize("size", [150, 700])
def test_position_and_scale_do_not_matter(build, size):
    answer, points = answers(build), surface(2, size)
    assert_close(answer(points * 1000 + 5e6), answer(points), 1e-6)
    assert_close(answer(points / 1000), answer(points), 1e-6)
    assert (answer(points)[0] - answer(points)[1]).abs().max() > 1e-3


@pytest.mark.parametrize("size", [150, 700])
@pytest.mark.parametrize("exponent", [-100, 100, 126])
def test_scales_whose_sums_or_squares_float32_cannot_hold(size, exponent):
    model, points = Classifier(5, points=256).eval(), surface(2, size, torch.float32)
    got, want = (model.prepare(each).points for each in (points * 2.0**exponent, points))
    assert_close(got.sort(1).values, want.sort(1).values)


@pytest.mark.parametrize("build", INVARIANT.values(), ids=INVARIANT)
@pytest.mark.parametrize("repeats", [40, 600])
def test_repeated_points_do_not_matter(build, repeats):
    answer, points = answers(build), surface(2, 200)
    repeated = torch.cat([points, points[:, torch.randint(20, (repeats,))]], 1)
    assert_close(answer(repeated), answer(points), 1e-6)


@pytest.mark.parametrize("name", ["classifier", "six_ways_up", "autoencoder"])
@pytest.mark.parametrize("size", [220, 900])
def test_voxels_give_one_answer_in_any_pose_and_order(name, size):
    answer = answers(INVARIANT[name])
    voxels = (surface(1, size)[0] * 12).round().unique(dim=0)[None]
    other = rotated(voxels)[:, torch.randperm(voxels.shape[1])]
    assert_close(answer(other), answer(voxels), 1e-6)


def test_survey_coordinates_suit_a_float32_model():
    model, points = scrambled(Classifier(5)).eval(), surface(2, 300)
    assert_close(model(points + 5e6), model(points.float()), 1e-3)


def test_a_dense_corner_does_not_crowd_out_the_rest():
    points = torch.cat([torch.rand(1, 300, 3), torch.rand(1, 20_000, 3) / 50], 1)
    kept, _, center, radius, _ = Classifier(2, points=256).eval().prepare(points)
    assert kept.shape[1] == 256 and ((kept * radius + center).amax(2) < 0.03).sum() < 3


def test_thinning_draws_the_count_and_the_kind_of_sample():
    points = torch.rand(1, 256, 3).expand(200, -1, -1)
    kept, lengths = rx.thin_at_random(points)
    assert 64 <= lengths.min() < 80 and 70 < (lengths == 256).sum() < 130
    assert [len(row[row >= 0].unique()) for row in kept] == lengths.tolist()
    few = rx.gather(points, kept)[lengths < 160]
    gaps = rx.knn(few, few, 2, lengths=lengths[lengths < 160])[0][:, :64, 1].amin(1).sqrt()
    assert 0.25 < (gaps > 0.08).double().mean() < 0.75


def test_thinning_keeps_no_padding_and_no_repeats(dtype):
    points, lengths = (torch.rand(30, 200, 3, dtype=dtype) * 4 - 2).round(), torch.arange(30) * 6
    kept, counts = rx.thin_at_random(with_nan_padding(points, lengths), lengths)
    for cloud, row, count, length in zip(points, kept, counts, lengths, strict=True):
        assert (row[:count] < length).all() and (row[count:] == -1).all()
        assert len(set(map(tuple, cloud[row[:count]].tolist()))) == count >= min(length, 1)


def test_training_labels_every_point_of_a_larger_cloud():
    assert Segmenter(5, points=64)(surface(2, 200)).shape == (2, 200, 5)


def test_each_point_takes_the_label_of_its_nearest_kept_point():
    model, points = scrambled(Segmenter(5, points=64)).double().eval(), surface(1, 500)
    kept, _, center, radius, _ = model.prepare(points)
    own = torch.cdist(kept * radius + center, points).argmin(2)[0]
    distances, nearest = torch.cdist(points[0], points[0, own]).topk(2, largest=False)
    clear = distances[:, 1] - distances[:, 0] > 0.02 * radius.item()
    logits = model(points)[0]
    assert torch.equal(logits[clear], logits[own[nearest[clear, 0]]])
    assert len(logits.unique(dim=0)) == 64


def test_a_reconstruction_has_the_inputs_position_and_scale():
    model, points = Autoencoder(width=16, grid=4).double().eval(), surface(2, 100)
    assert_close((model(points * 50 + 7) - 7) / 50, model(points), 1e-6)


def test_with_no_count_clouds_stay_as_they_are():
    points = surface(2, 100)
    assert Classifier(2, points=None).prepare(points).points is points
