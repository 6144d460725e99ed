"""`python -m riconv_ext`: what was built, and RIConv on a shape and a rotated copy."""

import timeit
from collections.abc import Callable

import torch
from torch import Tensor

from . import native, nn, reference, rotations
from .ops.farthest_point_sample import farthest_point_sample
from .ops.gather import gather
from .ops.riconv import riconv


def describe_build() -> None:
    best = native.instruction_sets()[0]
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"CPU kernels:  {best} ({native.back_end(best).describe_build()})")
    cuda = native.back_end("cuda").describe_build() if native.is_built("cuda") else "not built"
    print(f"CUDA kernels: {cuda}")
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "none that torch sees"
    print(f"GPU:          {gpu}")


@torch.no_grad()
def demonstrate(device: torch.device) -> None:
    torch.manual_seed(0)
    rays = torch.randn(1, 1024, 3, device=device)
    points = rays / rays.abs().amax(2, keepdim=True) * rays.new_tensor([0.8, 0.5, 0.3])  # a box
    rotated = rotations.rotate(points, rotations.random(1, device=device))
    picks = farthest_point_sample(points, 256)
    layer = nn.RIConv(0, 128, k=64, bins=4).to(device).eval()

    def run(op: Callable[..., Tensor], cloud: Tensor) -> Tensor:
        return op(cloud, None, gather(cloud, picks), layer.weight, k=layer.k, lift=layer.lift)

    def milliseconds(op: Callable[..., Tensor]) -> float:
        times = timeit.repeat(lambda: run(op, points)[0, 0, 0].item(), number=1, repeat=10)
        return 1000 * min(times)

    out = run(riconv, points)
    change, error = run(riconv, rotated) - out, run(reference.riconv, points) - out
    ours, plain = milliseconds(riconv), milliseconds(reference.riconv)
    print(f"\nriconv on {device}: 1,024 points to 256 x 128 features, up to {out.abs().max():.2f}")
    print(f"  largest change in a rotated copy:      {change.abs().max():.1e}")
    print(f"  largest difference from plain PyTorch: {error.abs().max():.1e}")
    print(f"  {ours:.2f} ms, against {plain:.2f} ms in plain PyTorch: {plain / ours:.0f}x")


if __name__ == "__main__":
    describe_build()
    demonstrate(torch.device("cpu"))
    if torch.cuda.is_available() and native.is_built("cuda"):
        demonstrate(torch.device("cuda"))
