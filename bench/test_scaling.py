"""One cloud, at each power of four from 256 points to 4 million."""

import compare
import peers
import plain
import pytest
import torch

import riconv_ext as rx

pytestmark = pytest.mark.parametrize("size", [4**power for power in range(4, 12)])


@pytest.mark.parametrize("contender", ["ours", "fpsample", "torch-fps", "PyTorch3D"])
def test_sample(measure, data, contender, size):
    compare.sample(
        measure,
        "scaling",
        f"sample to N / 4, at most 4,096@{size}",
        contender,
        data.floor(size),
        min(size // 4, 4096),
    )


@pytest.mark.parametrize("contender", ["ours", "pykdtree", "scipy", "PyTorch3D", "torch"])
def test_knn(measure, data, contender, size):
    points = data.floor(size)
    compare.knn(measure, "scaling", f"knn in itself, k 16@{size}", contender, points, points, 16)


@pytest.mark.parametrize("contender", ["ours", "pykdtree", "scipy", "PyTorch3D", "torch"])
def test_chamfer(measure, data, contender, size):
    compare.chamfer(
        measure,
        "scaling",
        f"Chamfer@{size}",
        contender,
        data.floor(size),
        data.floor(size, skip=1),
        False,
    )


@pytest.mark.parametrize("contender", ["ours", "torch and pykdtree"])
@torch.no_grad()
def test_riconv(measure, data, contender, size):
    points, layer = data.floor(size), rx.nn.RIConv(0, 64, 16, 2).to(data.device).eval()
    queries = points[:, : size // 16].contiguous()

    def by_peers():
        found = peers.indices_of(search(), queries)
        return plain.riconv(layer, points, None, queries, found, points.mean(1))

    search = None if contender == "ours" else peers.knn_pykdtree(queries, points, 16)
    out = measure(
        "scaling",
        f"RIConv at N / 16 queries@{size}",
        contender,
        by_peers if search else lambda: layer(points, None, queries),
    )
    want = layer(points, None, queries)
    assert (out - want).norm() < 0.03 * want.norm()
