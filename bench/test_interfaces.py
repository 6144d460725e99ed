"""Every op, layer and model on one small cloud: eager, compiled, and on a GPU in a CUDA graph.

So small a call is mostly Python, which is what the interfaces differ in.
"""

from functools import partial

import compare
import pytest
import torch

import riconv_ext as rx


def _with_module(module, op):
    return module, partial(op, module)


# Each gives the module that it needs, if any, and a function of the points.
FEATURES = {
    "farthest_point_sample": lambda: (None, partial(rx.farthest_point_sample, count=77)),
    "gather": lambda: (
        None,
        lambda p: rx.gather(p, torch.zeros_like(p[:, :77, 0], dtype=torch.int64)),
    ),
    "knn": lambda: (None, lambda p: rx.knn(p, p, 9)[0]),
    "chamfer_distance": lambda: (None, lambda p: rx.chamfer_distance(p[:, :300], p[:, 300:])),
    "group": lambda: (None, lambda p: rx.group(p, k=9, bins=3).features),
    "principal_frame": lambda: (None, rx.principal_frame),
    "norm_relu": lambda: _with_module(torch.nn.BatchNorm1d(3), lambda m, p: rx.norm_relu(p, m)),
    "dense_max": lambda: _with_module(rx.nn.Dense(3, 99), lambda m, p: rx.dense_max(p, m)),
    "nn.RIConv": lambda: _with_module(rx.nn.RIConv(3, 48, 9, 3), lambda m, p: m(p, p)),
    "Classifier": lambda: _with_module(rx.models.Classifier(40), lambda m, p: m(p)),
    "Segmenter": lambda: _with_module(rx.models.Segmenter(50), lambda m, p: m(p)),
    "Autoencoder": lambda: _with_module(rx.models.Autoencoder(), lambda m, p: m(p)),
    "Autoencoder.encode": lambda: _with_module(rx.models.Autoencoder(), lambda m, p: m.encode(p)),
    "Autoencoder.align": lambda: _with_module(rx.models.Autoencoder(), lambda m, p: m.align(p)[1]),
}
_NO_GRADIENT = ("farthest_point_sample", "Autoencoder.encode", "Autoencoder.align")


def captured(function):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    with torch.cuda.graph(graph, stream=stream):
        outputs = function()
    return lambda: graph.replay() or outputs


@pytest.mark.parametrize("interface", ["eager", "compiled", "graph"])
@pytest.mark.parametrize("gradient", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("name", FEATURES)
def test_interface(measure, data, name, gradient, interface):
    if (gradient and name in _NO_GRADIENT) or (interface == "graph" and data.device.type != "cuda"):
        pytest.skip("there is no such call")
    module, function = FEATURES[name]()
    points = data.shapes(1, 701).requires_grad_(gradient and module is None)
    leaves = [points] if module is None else list(module.to(data.device).eval().parameters())
    torch.compiler.reset()
    call = partial(
        torch.compile(function, fullgraph=True) if interface == "compiled" else function, points
    )
    with torch.set_grad_enabled(gradient):
        call = compare.with_gradients(call, *leaves) if gradient else call
        case = f"{name}@{interface}{', with gradient' * gradient}"
        found = measure(
            "interfaces", case, "ours", captured(call) if interface == "graph" else call
        )
        got, want = (found[0] if gradient else found).double(), function(points).double()
    assert (got - want).norm() <= 0.02 * want.norm()
