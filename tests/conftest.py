"""One suite, run on each CPU instruction set, on the emulated CUDA kernels and on a GPU."""

import os

import pytest
import torch
from builds import built_for_tests
from hypothesis import HealthCheck, settings

from riconv_ext import native

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Older torch refuses a deterministic matrix product without this, and reads it only once.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

GPU = ["cuda"] if torch.cuda.is_available() else []


def pytest_addoption(parser):
    parser.addoption("--sanitize", action="store_true", help="use builds with ASan and UBSan")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RICONV_EXT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def _use(request, monkeypatch):
    name, sanitize = request.param, request.config.getoption("--sanitize")
    if name == "cuda":
        return torch.device("cuda")
    special = name == "emulator" or sanitize
    kernels = built_for_tests(name, sanitize) if special else native.back_end(name)
    monkeypatch.setattr(native, "cpu_kernels", kernels)
    return torch.device("cpu")


@pytest.fixture(params=[*native.instruction_sets(), "emulator", *GPU])
def device(request, monkeypatch):
    """Every back end in turn. Put inputs on the device that this gives."""
    return _use(request, monkeypatch)


@pytest.fixture(params=[native.instruction_sets()[0], *GPU])
def fast_device(request, monkeypatch):
    """The back ends that users get, for tests that are large or not about kernels."""
    return _use(request, monkeypatch)


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")
