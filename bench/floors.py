"""The least time that this machine could take over a call, from its own measured rates.

The call must read its inputs and write its results once, and do its matrix products. Of a search,
only the distances that it returns are counted, so no search comes near its floor. To the longer of
those two times is added what the smallest torch call costs from Python, with its backward pass if
the call has one.
"""

import functools
import timeit
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

_DISTANCE = 8  # operations


def _search(given):
    return _DISTANCE * given["queries"].shape[:2].numel() * given["k"]


def _lift(given, rows):
    return 2 * rows * (given["hidden_linear"].numel() + given["output_linear"].numel())


def _folding(given):
    return 2 * given["grid"].shape[:2].numel() * given["w2"].numel()


# Each takes the op's arguments by name.
_OPERATIONS = {
    "farthest_point_sample": lambda given: _DISTANCE * given["points"].shape[:2].numel(),
    "knn": _search,
    "group": _search,
    "chamfer_distance": lambda given: _DISTANCE * (given["a"].numel() + given["b"].numel()) // 3,
    "lift_pool": lambda given: _lift(given, given["features"].shape[:3].numel()),
    "pool_neighbors": lambda given: _search(given) + _lift(given, _search(given) // _DISTANCE),
    "dense_max": lambda given: 2 * given["x"].numel() * len(given["linear"]),
    "folding": _folding,
    "folding_backward": lambda given: 2 * _folding(given),
}


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


class _Work(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.inputs, self.made, self.backward = Counter(), {}, set(), False

    def __torch_dispatch__(self, op, types, args, kwargs=None):
        out, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__
        if op.is_view:
            return out
        self.backward |= torch._C._current_autograd_node() is not None
        for x in _tensors(args):
            if (memory := x.untyped_storage().data_ptr()) not in self.made:
                self.inputs[memory] = min(x.nbytes, x.untyped_storage().nbytes())
        self.made |= {x.untyped_storage().data_ptr() for x in _tensors(out)}
        if op.namespace == "riconv_ext" and name in _OPERATIONS:
            given = dict(zip((each.name for each in op._schema.arguments), args, strict=False))
            self.operations[args[0].dtype] += _OPERATIONS[name](given)
        elif op.overloadpacket in flop_registry:
            self.operations[out.dtype] += flop_registry[op.overloadpacket](*args, out_val=out)
        return out


def _least_time(function, device, calls=10):
    def run():
        for _ in range(calls):
            function()
        if device.type == "cuda":
            torch.cuda.synchronize()

    return min(timeit.repeat(run, number=1, repeat=10)) / calls


@functools.cache
def operations_per_second(device, dtype):
    side = 4096 if device.type == "cuda" else 512
    a, out = torch.ones(2, side, side, device=device, dtype=dtype)
    return 2 * side**3 / _least_time(lambda: torch.mm(a, a, out=out), device, calls=3)


@functools.cache
def bytes_per_second(device, power_of_two):
    """Read and written, by a copy that touches that many, so that it meets the same caches."""
    source, target = torch.ones(2, 2**power_of_two // 8, device=device)
    return 2**power_of_two / _least_time(lambda: target.copy_(source), device)


@functools.cache
def seconds_per_call(device, backward):
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.ones(1, device=device, requires_grad=backward)
        call = (lambda: torch.autograd.grad(-x, x)) if backward else (lambda: -x)
        return _least_time(call, device, calls=100)


def _seconds_for(operations, device, dtype):
    """Where half precision is only imitated, single precision is the faster way."""
    ways = dtype, torch.promote_types(dtype, torch.float32)
    return operations / max(operations_per_second(device, way) for way in ways)


def floor(function, device):
    with _Work() as work:
        results = function()
    size = sum(work.inputs.values()) + sum(x.nbytes for x in _tensors(results))
    moving = size / bytes_per_second(device, max(20, size.bit_length() - 1))
    computing = sum(_seconds_for(count, device, dtype) for dtype, count in work.operations.items())
    return max(moving, computing) + seconds_per_call(device, work.backward)


def describe(device):
    return (
        f"{operations_per_second(device, torch.float32) / 1e9:,.0f} GFLOP/s in float32, "
        f"{bytes_per_second(device, 28) / 1e9:,.0f} GB/s from memory, "
        f"{seconds_per_call(device, False) * 1e6:.1f} µs a torch call and "
        f"{seconds_per_call(device, True) * 1e6:.0f} µs with its backward pass"
    )
