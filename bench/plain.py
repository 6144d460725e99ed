"""Our networks as a careful user would write them in plain PyTorch, on our modules' own weights.

`riconv_ext.reference` is written to be obviously right. This is written to be fast, for dense
batches alone, and takes its samples and neighbours from outside, so that it compiles whole.
"""

import peers
import torch
import torch.nn.functional as F

import riconv_ext as rx


def take(values, indices):
    """By `index_select`, which copies whole rows and is several times faster than `gather`."""
    starts = values.shape[1] * torch.arange(len(values), device=values.device)[:, None]
    rows = values.flatten(0, 1).index_select(0, (indices.flatten(1) + starts).flatten())
    return rows.unflatten(0, indices.shape)


def largest(rows, dim):
    """`amax` is the faster alone, and `max` with its backward pass."""
    return rows.max(dim).values if torch.is_grad_enabled() else rows.amax(dim)


def dense(layer, rows):
    return layer.norm(layer.linear(rows.flatten(0, -2))).relu_().unflatten(0, rows.shape[:-1])


def describe(points, queries, neighbors, center, bins):
    """Each neighbour's four features, and its bin."""
    v = take(points, neighbors) - queries[:, :, None]
    mean = v.mean(2, keepdim=True)
    direction, w = F.normalize(mean, dim=3), v - mean
    lengths = [u.norm(dim=3) for u in (v, w)]
    cosines = [
        (u * direction).sum(3) / length.clamp(min=1e-10)
        for u, length in zip((v, w), lengths, strict=True)
    ]
    along = (v * (center[:, None] - queries)[:, :, None]).sum(3).detach()
    low, high = along.amin(2, keepdim=True), along.amax(2, keepdim=True)
    which = ((along - low) / (high - low) * bins).long().clamp(0, bins - 1)
    return torch.stack([*lengths, *cosines], 3), which


def pool(rows, which, bins):
    """`[B, M, C, bins]`. The rows are not negative, so a product with a mask pools them rightly."""
    return torch.stack([largest(rows * (which == s)[..., None], 2) for s in range(bins)], 3)


def riconv(layer, points, features, queries, neighbors, center):
    geometry, which = describe(points, queries, neighbors, center, layer.bins)
    rows = dense(layer.lift.output, dense(layer.lift.hidden, geometry))
    parts = [rows] if features is None else [take(features, neighbors), rows]
    pooled = [pool(part, which, layer.bins) for part in parts]
    out = torch.cat(pooled, 2).flatten(2).flatten(0, 1) @ layer.weight.flatten(1).T
    return layer.norm(out).relu().unflatten(0, queries.shape[:2])


def head(module, rows):
    return module.scores(
        F.dropout(dense(module.second, dense(module.first, rows)), 0.5, module.training)
    )


def routes(model):
    """Each RIConv layer, with the levels that it goes from and to. Level 0 is the whole cloud."""
    layers = [*model.encoder.layers, *([*model.up, model.last] if hasattr(model, "up") else [])]
    return list(zip(layers, [0, 1, 2, 3, 2, 1], [1, 2, 3, 2, 1, 0], strict=False))


def network(model, levels, neighbors):
    """The classifier's votes, or the segmenter's logits."""
    center, features, skips = levels[0].mean(1), None, {}
    for (layer, source, target), found in zip(routes(model), neighbors, strict=True):
        features = riconv(layer, levels[source], features, levels[target], found, center)
        if target in skips:
            features = dense(model.join[2 - target], torch.cat([features, skips[target]], 2))
        skips[target] = features
    return head(model.head, features)


def by_peers(model, points, network, searcher):
    """The function that runs `network` on torch-fps's sample and the searcher's neighbours."""
    sampler = peers.sample_torch_fps(points, model.encoder.samples[0])

    def forward():
        sample = take(points, sampler())
        levels = [points, *(sample[:, :count].contiguous() for count in model.encoder.samples)]
        neighbors = [
            peers.neighbors_by(searcher, levels[target], levels[source], layer.k)()
            for layer, source, target in routes(model)
        ]
        return network(model, levels, neighbors)

    return forward


def pointnet(encoder, points):
    return largest(dense(encoder.third, dense(encoder.second, dense(encoder.first, points))), 1)


def fold(module, code, grid):
    rows = torch.cat([code[:, None].expand(-1, grid.shape[1], -1), grid], 2)
    weight = torch.cat([module.from_code.weight, module.from_grid.weight], 1)
    return module.last(module.middle(F.linear(rows, weight, module.from_code.bias).relu()).relu())


def autoencoder(model, points, angles):
    """The embeddings paper's model, for centred points and their copies' angles `[B, R]`."""
    copies = (points[:, None] @ rx.rotations.about(model.up, angles).mT).flatten(0, 1)
    pooled = (
        dense(model.encoder.g, pointnet(model.encoder.pointnet, copies))
        .unflatten(0, angles.shape)
        .amax(1)
    )
    code, decoder, detector = model.f[1](dense(model.f[0], pooled)), model.decoder, model.quaternion
    decoded = fold(
        decoder.second, code, fold(decoder.first, code, decoder.grid.expand(len(code), -1, -1))
    )
    quaternions = detector.output(dense(detector.hidden, pointnet(detector.pointnet, points)))
    return decoded @ rx.rotations.from_quaternions(quaternions).mT


def chamfer(a, b):
    with torch.no_grad():
        distances = torch.cdist(a, b)
    to_b, to_a = take(b, distances.argmin(2)), take(a, distances.argmin(1))
    return (a - to_b).square().sum(2).mean() + (b - to_a).square().sum(2).mean()
