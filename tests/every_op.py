"""One call of every registered op. A new op must be reached from here."""

import torch
from support import MODELS, surface
from torch.utils._python_dispatch import TorchDispatchMode

import riconv_ext as rx


class AllOps(torch.nn.Module):
    """The ops that no model differentiates, on a ragged batch."""

    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.randn(3) / 10)
        self.layer = rx.nn.RIConv(3, 4, 5, 2, geometry="principal")
        self.dense = rx.nn.Dense(3, 4)

    def forward(self, points):
        lengths = 12 + torch.arange(points.shape[0], device=points.device)
        moved = points * (1 + self.shift)
        queries = rx.gather(moved, rx.farthest_point_sample(points, 6, lengths=lengths))
        out = self.layer(moved, moved, queries, lengths=lengths, query_lengths=lengths - 7)
        return (
            out
            + rx.knn(queries, moved, 4, lengths=lengths)[0]
            + rx.chamfer_distance(moved, queries)
            + rx.dense_max(moved, self.dense, lengths=lengths)[:, None]
            + rx.bin_pool(moved, rx.group(points, k=3, bins=1)).mean()
        )


class Neighborhoods(torch.nn.Module):
    """The ops on one cloud, of which two give as many rows as the data asks for."""

    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.randn(3) / 10)

    def forward(self, points):
        moved = (points * (1 + self.shift)).flatten(0, 1)
        centroids, voxels, _ = rx.voxel_downsample(moved, 0.4)
        normals = rx.estimate_normals(moved.detach(), 4) @ rx.box_frame(moved, k=4)
        smoothed = rx.interpolate(moved * normals.abs(), moved, centroids[voxels] + 0.01)
        return smoothed + rx.radius_search(moved[:5], moved, 0.5)[0].sum()


def registered_ops():
    names = (name.split("::") for name in torch._C._dispatch_get_all_op_names())
    return sorted(name for space, name in names if space == "riconv_ext")


def recorded_calls(device):
    """Each op's name, with the op and the arguments of one call."""
    calls = {}

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args, kwargs=None):
            if op.namespace == "riconv_ext":
                is_forward = (
                    "backward" not in op.name() and op.name() != "riconv_ext::pool_neighbors"
                )
                copies = [
                    x.detach().clone().requires_grad_(is_forward and x.requires_grad)
                    if torch.is_tensor(x)
                    else x
                    for x in args
                ]
                calls[op.name().split("::")[1]] = op, copies
            return op(*args, **(kwargs or {}))

    with Record():
        with torch.no_grad():
            for build in MODELS["six_ways_up"], AllOps:
                build().to(device).eval()(surface(3, 14, torch.float32).to(device))
        for build in MODELS["paper"], AllOps, Neighborhoods:
            build().to(device)(surface(3, 14, torch.float32).to(device)).sum().backward()
    return calls
