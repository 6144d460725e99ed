"""Times one contender on one op, and checks that it agrees with us."""

import numpy as np
import peers
import pytest
import torch
from torch.utils._pytree import tree_leaves

import riconv_ext as rx

SURVEY_TARGET = 2


def pick_target(data, on_cpu, on_gpu):
    return on_gpu if data.device.type == "cuda" else on_cpu


def sample(measure, section, case, contender, points, count, target=None):
    found = measure(section, case, contender, peers.SAMPLE[contender](points, count), target)
    found = torch.as_tensor(np.stack(found).astype(np.int64) if isinstance(found, list) else found)

    def radius(indices):
        return rx.knn(points, rx.gather(points, indices), 1)[0].amax((1, 2)).sqrt().mean().item()

    # One near-tie, or another start, changes every later sample, but not how well they cover.
    assert found.shape == (len(points), count)
    assert radius(found) == pytest.approx(radius(rx.farthest_point_sample(points, count)), rel=0.15)


def knn(measure, section, case, contender, queries, points, k, target=None):
    found = measure(section, case, contender, peers.KNN[contender](queries, points, k), target)
    some = slice(0, None, 1 + queries.shape[1] // 5000)
    queries, indices = queries[:, some], peers.indices_of(found, queries)[:, some]
    got = (rx.gather(points, indices) - queries[:, :, None]).square().sum(3).sort().values
    want = rx.knn(queries, points, k)[0]
    assert got.mean().item() == pytest.approx(
        want.mean().item(), rel=1e-2 if "torch" in contender else 1e-5
    )


def chamfer(measure, section, case, contender, a, b, gradient, target=None):
    loss = measure(section, case, contender, peers.chamfer(contender, a, b, gradient), target)[0]
    assert float(loss) == pytest.approx(
        rx.chamfer_distance(a, b).item(), rel=1e-2 if "torch" in contender else 1e-4
    )


def label(contender):
    return "torch and pykdtree" if contender == "pykdtree" else contender


def against_torch(measure, case, contender, ours, theirs, tolerance=1e-3):
    """A survey case whose functions return a tensor or several."""
    function = ours if contender == "ours" else theirs
    found = measure("survey", case, label(contender), function, SURVEY_TARGET)
    got, want = (tree_leaves(each)[0] for each in (found, ours()))
    assert (got.reshape(want.shape) - want).norm() <= tolerance * want.norm()


def with_gradients(function, *leaves):
    """The function's output, and its leaves' gradients for a fixed gradient of that."""
    seed = None

    def run():
        nonlocal seed
        out = function()
        if seed is None:
            seed = torch.randn_like(out)
        return out, *torch.autograd.grad(out, leaves, seed)

    return run


def module_against_torch(measure, case, contender, module, ours, theirs, *inputs):
    """In training, with the gradients of the parameters and of `inputs`."""
    if module.training:
        ours, theirs = (with_gradients(f, *module.parameters(), *inputs) for f in (ours, theirs))
    with torch.inference_mode(not module.training):
        against_torch(measure, case, contender, ours, theirs, tolerance=0.05)
