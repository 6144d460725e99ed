import copy
import csv
import subprocess
import sys
import time

import pytest
import torch
from commands import EXAMPLES, run_example, write_small_set
from support import assert_close, scrambled, surface
from torch import distributed

import riconv_ext as rx


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    data = write_small_set(tmp_path_factory.mktemp("data"), 3)
    return [
        "--data",
        str(data),
        "--points",
        "64",
        "--batch-size",
        "4",
        "--epochs",
        "4",
        "--deterministic",
    ]


def weights(folder):
    state = rx.load_checkpoint(folder / "checkpoint.pt")[0].state_dict()
    return torch.cat([value.flatten() for value in state.values()])


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory, options):
    folder = tmp_path_factory.mktemp("run")
    run_example("classify.py", *options, "--out", folder)
    return folder


def test_a_few_steps_give_a_model_that_works_in_evaluation(whole_run):
    assert rx.load_checkpoint(whole_run / "checkpoint.pt")[1]["history"][-1]["accuracy"] > 80


def test_a_run_that_fails_on_its_data_frees_its_folder(tmp_path):
    with pytest.raises(SystemExit, match="no folder"):
        run_example("classify.py", "--data", tmp_path / "missing", "--out", tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_seed_reproduces_a_run(tmp_path, options, whole_run):
    for seed in 0, 1:
        run_example("classify.py", *options, "--seed", seed, "--out", tmp_path / str(seed))
        assert torch.equal(weights(tmp_path / str(seed)), weights(whole_run)) == (seed == 0)


@pytest.mark.parametrize("trigger", ["settings.json", "checkpoint.pt"])
def test_a_killed_run_resumes_to_the_same_bits(tmp_path, options, whole_run, trigger):
    with subprocess.Popen(
        [sys.executable, EXAMPLES / "classify.py", *options, "--out", tmp_path]
    ) as process:
        while not (tmp_path / trigger).exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    assert not (tmp_path / "results.txt").exists()
    run_example("classify.py", "--resume", tmp_path)
    assert torch.equal(weights(tmp_path), weights(whole_run))
    with (tmp_path / "metrics.csv").open() as file:
        assert [row["epoch"] for row in csv.DictReader(file)] == ["1", "2", "3", "4"]


def test_an_old_run_is_never_overwritten(options, whole_run, tmp_path, monkeypatch):
    before = (whole_run / "checkpoint.pt").read_bytes()
    for arguments, words in [
        (["classify.py", *options, "--out", whole_run], "not empty"),
        (["classify.py", "--resume", whole_run, "--epochs", 9], "started with epochs 4"),
        (["segment.py", "--resume", whole_run], "a run of classify"),
    ]:
        with pytest.raises(SystemExit, match=words):
            run_example(*arguments)
    run_example("classify.py", "--resume", whole_run)
    assert (whole_run / "checkpoint.pt").read_bytes() == before
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        run_example("classify.py", *options, "--epochs", 1, "--validation", 0.3)
    assert len(list(tmp_path.glob("runs/*/checkpoint.pt"))) == 2


@pytest.mark.parametrize(
    "script",
    [["classify.py"], ["embed.py", "--models", "paper", "--width", "8"]],
    ids=lambda s: s[0],
)
def test_torchrun_on_two_ranks(tmp_path, options, script):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    command = [
        *launcher,
        EXAMPLES / script[0],
        *script[1:],
        *options,
        "--device",
        "cpu",
        "--out",
        tmp_path,
    ]
    output = subprocess.check_output(command, text=True, timeout=240)
    history = rx.load_checkpoint(next(tmp_path.rglob("checkpoint.pt")))[1]["history"]
    assert output.count("Results are in") == 1 and len(history) == 4
    assert script[0] == "embed.py" or history[-1]["loss"] < history[0]["loss"] / 1.5


def one_rank(rank, folder, layer, points, lengths, seed):
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    own = slice(0, 1) if rank == 0 else slice(1, None)
    layer = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(layer))
    out = layer(points[own], lengths=lengths[own])
    out.backward(seed[own])
    for parameter in layer.parameters():
        distributed.all_reduce(parameter.grad)
    torch.save(
        [out, *(p.grad for p in layer.parameters()), *layer.buffers()], f"{folder}/{rank}.pt"
    )
    distributed.destroy_process_group()


def test_two_ranks_with_synchronised_norms_equal_one_process(tmp_path):
    layer, points = scrambled(rx.nn.RIConv(0, 6, 8, 2)).double(), surface(3, 30)
    lengths, seed = torch.tensor([30, 5, 21]), torch.randn(3, 30, 6).double()
    torch.multiprocessing.spawn(one_rank, (tmp_path, layer, points, lengths, seed), 2)
    out = layer(points, lengths=lengths)
    out.backward(seed)
    for rank, own in enumerate(out.split([1, 2])):
        wanted = [own, *(p.grad for p in layer.parameters()), *layer.buffers()]
        for got, want in zip(torch.load(tmp_path / f"{rank}.pt"), wanted, strict=True):
            assert_close(got, want)
