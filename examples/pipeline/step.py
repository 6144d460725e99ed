"""One training step: eager, under DistributedDataParallel, or replayed as a CUDA graph."""

import contextlib
import copy
import gc
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from .muon import Muon, suits_muon
from .recipes import Recipe
from .shapes import Split

Loss = Callable[[nn.Module, Split], Tensor]


def _in_bfloat16(loss: Loss) -> Loss:
    def lowered(model: nn.Module, batch: Split) -> Tensor:
        device = batch.points.device.type
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):  # a graph cannot cache
            return loss(model, batch)

    return lowered


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Freeing an earlier model's graph during a capture would break the capture."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Step:
    """Calling it with rows of the training shapes and a learning rate updates the model.

    Nothing in a step waits for the device: the losses add up there, in `total_loss`.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        shapes: Split,
        recipe: Recipe,
        parallel: bool = False,
        bfloat16: bool = False,
    ) -> None:
        device = shapes.points.device
        self.model, self.shapes = model, shapes
        self.loss = _in_bfloat16(loss) if bfloat16 else loss
        self.use_graph = device.type == "cuda" and recipe.capture and not parallel
        if parallel:
            self.model = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
            # After wrapping, which refuses SyncBatchNorm on a CPU. The parameters stay the same.
            nn.SyncBatchNorm.convert_sync_batchnorm(model)
        self.rate = torch.tensor(recipe.learning_rate, device=device)
        matrices = [p for p in model.parameters() if recipe.muon and suits_muon(p)]
        others = [p for p in model.parameters() if not (recipe.muon and suits_muon(p))]
        decay = recipe.weight_decay
        # By their names in a checkpoint.
        self.optimizers: dict[str, torch.optim.Optimizer] = {
            "optimizer": torch.optim.AdamW(
                others, self.rate, weight_decay=decay, fused=True, capturable=self.use_graph
            )
        }
        if matrices:
            dtype = torch.bfloat16 if bfloat16 else torch.float32
            self.optimizers["muon"] = Muon(matrices, self.rate, decay, dtype)
        self.total_loss = torch.zeros((), device=device)
        self.graph: torch.cuda.CUDAGraph | None = None

    def state(self) -> dict[str, dict]:
        return {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()}

    def restore(self, saved: dict[str, dict]) -> None:
        """Takes the moments from a saved `state`, which may have run on another device."""
        if not self.optimizers.keys() <= saved.keys():
            raise ValueError(
                "this run began with another optimiser than its recipe now has: start it again, "
                "or pass its checkpoint to --init"
            )
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(dict(optimizer.state_dict(), state=saved[name]["state"]))
            optimizer.param_groups[0]["lr"] = self.rate

    def prepare(self, batch_size: int) -> None:
        """Captures the graph, on a GPU, and leaves the model and optimiser as they were."""
        if not self.use_graph:
            return
        self.rows = torch.arange(batch_size, device=self.rate.device)
        weights = copy.deepcopy(self.model.state_dict())
        moments = {p: copy.deepcopy(state) for p, state in self._moments().items()}
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._run(self.rows)
        torch.cuda.current_stream().wait_stream(stream)
        self.model.zero_grad()
        self.graph = torch.cuda.CUDAGraph()
        with _no_garbage_collection(), torch.cuda.graph(self.graph, stream=stream):
            self._run(self.rows)
        self.model.load_state_dict(weights)
        for parameter, state in self._moments().items():
            for name, value in state.items():
                value.copy_(moments[parameter][name] if moments else torch.zeros_like(value))

    def __call__(self, rows: Tensor, learning_rate: float) -> None:
        self.rate.fill_(learning_rate)
        if self.graph is None:
            self._run(rows)
        else:
            self.rows.copy_(rows)
            self.graph.replay()

    @torch.no_grad()
    def measure_statistics(self, batches: Tensor) -> None:
        """Sets the batch norms' running statistics to those of these rows."""
        norms = [
            m for m in self.model.modules() if isinstance(m, nn.BatchNorm1d | nn.SyncBatchNorm)
        ]
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
        for rows in batches:
            self.loss(self.model, self.shapes.take(rows))
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum

    def _moments(self) -> dict[Tensor, dict[str, Tensor]]:
        return {p: state for each in self.optimizers.values() for p, state in each.state.items()}

    def _run(self, rows: Tensor) -> None:
        self.model.zero_grad()
        loss = self.loss(self.model, self.shapes.take(rows))
        loss.backward()
        for optimizer in self.optimizers.values():
            optimizer.step()
        self.total_loss += loss.detach()
