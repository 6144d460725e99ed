import pytest
import torch
from commands import run_example, write_small_set
from pipeline.muon import Muon, orthogonalized
from pipeline.step import Step
from support import assert_close

import riconv_ext as rx


@pytest.mark.parametrize("shape", [(64, 100), (100, 64)])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = (torch.randn(shape) * torch.logspace(0, 1, shape[1])).double()
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    evened = left.T @ orthogonalized(matrix) @ right.T
    assert_close(evened, evened.diag().diag(), 1e-9)
    assert values[0] > 10 * values[-1]
    assert evened.diag().min() > 0.6 and evened.diag().max() < 1.3


def test_its_steps_are_those_of_torchs_muon():
    start = torch.randn(64, 96) / 10
    ours, theirs = (start.clone().requires_grad_() for _ in range(2))
    optimizers = (
        Muon([ours], torch.tensor(0.01), 0.5, torch.float32),
        torch.optim.Muon([theirs], 0.01, 0.5, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in torch.randn(4, 64, 96):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours - start, theirs - start, 0.03)  # theirs rounds to bfloat16


def test_a_six_ways_run_resumes_to_the_same_bits_and_ends_whitened(tmp_path, monkeypatch):
    data = "--data", write_small_set(tmp_path, 3), "--points", 64, "--batch-size", 4
    options = *data, "--recipe", "six-ways-up", "--epochs", 2, "--deterministic"
    run_example("classify.py", *options, "--out", tmp_path / "whole")

    def interrupt_the_second_epoch(step):
        if (tmp_path / "cut" / "checkpoint.pt").exists():
            raise KeyboardInterrupt
        return state(step)

    state = Step.state
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Step, "state", interrupt_the_second_epoch)
        run_example("classify.py", *options, "--out", tmp_path / "cut")
    run_example("classify.py", "--resume", tmp_path / "cut")
    whole, cut = (
        rx.load_checkpoint(tmp_path / run / "checkpoint.pt")[0] for run in ("whole", "cut")
    )
    torch.testing.assert_close(cut.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert whole.embedding_mean.norm() > 1

    model, extra = rx.load_checkpoint(tmp_path / "cut" / "checkpoint.pt")
    del extra["muon"]
    rx.save_checkpoint(tmp_path / "cut" / "checkpoint.pt", model, **extra)
    with pytest.raises(SystemExit, match="another optimiser"):
        run_example("classify.py", "--resume", tmp_path / "cut")
