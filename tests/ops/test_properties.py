"""Each op against its reference, on random sizes, scales, strides, dtypes, repeats and lengths."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_matches_reference, lattice, scrambled, surface, with_nan_padding

import riconv_ext as rx

sizes = st.integers(1, 150) | st.sampled_from([31, 32, 33, 255, 256, 257, 513])
dtypes = st.sampled_from([torch.float32, torch.float64])


@st.composite
def cloud_pairs(draw, ties):
    """Two padded batches and their lengths. Ties are on lattices, where every precision agrees."""
    torch.manual_seed(draw(st.integers(0, 2**31)))
    batch, scale, dtype = draw(st.integers(1, 3)), 2.0 ** draw(st.integers(-12, 14)), draw(dtypes)
    side = draw(st.sampled_from([1, 2, 5, 40]))
    pair = []
    for size in draw(sizes), draw(st.integers(1, 40)):
        points = scale * (lattice(batch, size, side, dtype) if ties else surface(batch, size))
        lengths = torch.tensor(
            draw(st.lists(st.integers(-1, size + 1), min_size=batch, max_size=batch))
        )
        if draw(st.booleans()):
            lengths = torch.full((batch,), size)
        points = with_nan_padding(points, lengths)
        pair.append((points.mT.contiguous().mT if draw(st.booleans()) else points, lengths))
    return pair


@given(cloud_pairs(ties=True), st.integers(0, 70), st.integers(0, 600))
def test_farthest_point_sample(device, pair, count, start):
    points, lengths = pair[0]
    options = dict(start=start % points.shape[1], lengths=lengths)
    assert_matches_reference("farthest_point_sample", device, points, count, **options)


@given(cloud_pairs(ties=True), st.integers(1, 140))
def test_knn(device, pair, k):
    (points, lengths), (queries, asked) = pair
    assert_matches_reference(
        "knn", device, queries, points, k, lengths=lengths, query_lengths=asked
    )


@given(cloud_pairs(ties=True), st.booleans(), st.sampled_from(["mean", "sum", "none"]))
def test_chamfer_distance(device, pair, squared, reduction):
    (a, a_lengths), (b, b_lengths) = pair
    options = dict(
        squared=squared, point_reduction=reduction, batch_reduction="none", return_indices=True
    )
    assert_matches_reference(
        "chamfer_distance", device, a, b, a_lengths=a_lengths, b_lengths=b_lengths, **options
    )


@given(
    cloud_pairs(ties=False),
    st.integers(1, 70),
    st.integers(1, 9),
    st.sampled_from(["center", "local"]),
)
def test_group(device, pair, k, bins, axis):
    (points, lengths), (queries, asked) = pair
    options = dict(k=k, bins=bins, axis=axis, lengths=lengths, query_lengths=asked)
    assert_matches_reference("group", device, points, queries, tolerance=1e-7, **options)


@given(cloud_pairs(ties=True), st.integers(1, 40), st.integers(1, 5), st.integers(1, 70), dtypes)
def test_bin_pool(device, pair, k, bins, channels, dtype):
    (points, lengths), (queries, asked) = pair
    groups = rx.reference.group(
        points, queries, k=k, bins=bins, lengths=lengths, query_lengths=asked
    )
    values = torch.randint(-3, 3, (*points.shape[:2], channels)).to(dtype)
    assert_matches_reference("bin_pool", device, with_nan_padding(values, lengths), groups)


@given(
    cloud_pairs(ties=False), st.integers(1, 40), st.integers(1, 5), st.integers(0, 9), st.booleans()
)
def test_riconv(device, pair, k, bins, channels, training):
    (points, lengths), (queries, asked) = pair
    features = torch.randn(*points.shape[:2], channels).double()
    weight = torch.randn(3, channels + 64, bins).double()
    lift = scrambled(rx.nn.Lift()).double().train(training)
    options = dict(k=k, lift=lift, lengths=lengths, query_lengths=asked, tolerance=1e-5)
    assert_matches_reference("riconv", device, points, features, queries, weight, **options)
