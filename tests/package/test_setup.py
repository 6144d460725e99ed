"""setup.py's decisions. .ci/run makes the real builds."""

import pytest

import setup

KNOWN = [70, 75, 80, 86, 89, 90]


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        ("8.0;9.0+PTX", ["80-real", "90-real", "90-virtual"]),
        ("5.2 7.0 7.5 9.0a", ["75-real", "90-real"]),
        ("Ampere", ["80-real", "86-real", "86-virtual"]),
        ("8.6;12.0+PTX", ["86-real", "90-virtual"]),
        ("8.7", ["86-virtual"]),
        ("7.0+PTX", ["75-virtual"]),
        (setup.DEFAULT_ARCHITECTURES, ["75-real", "80-real", "90-real", "90-virtual"]),
    ],
)
def test_architectures(wanted, chosen):
    assert setup.architectures(wanted, KNOWN) == chosen


@pytest.mark.parametrize("wanted", ["6.1", "sm_90"])
def test_unusable_architectures(wanted):
    with pytest.raises(SystemExit, match="TORCH_CUDA_ARCH_LIST"):
        setup.architectures(wanted, KNOWN)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def pretend(driver, choice="", toolkit=None):
        nvcc = tmp_path / "nvcc"
        nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {toolkit}'")
        nvcc.chmod(0o755)
        monkeypatch.setattr(setup, "toolkit_nvcc", lambda: toolkit and str(nvcc))
        monkeypatch.setattr(setup, "driver_cuda_version", lambda: driver)
        monkeypatch.setenv("RICONV_EXT_CUDA", choice)

    return pretend


@pytest.mark.parametrize(
    ("driver", "choice", "fetches"),
    [(None, "", False), (13, "", True), (None, "1", True), (12, "0", False)],
)
def test_a_driver_without_a_toolkit_fetches_nvcc(machine, driver, choice, fetches):
    machine(driver, choice)
    assert (
        ("nvidia-cuda-nvcc==13.2.*" in setup.build_requirements()) == fetches == setup.wants_cuda()
    )


def test_an_old_driver_stops_the_build(machine):
    machine(12)
    with pytest.raises(SystemExit, match=r"runs CUDA 12.*580"):
        setup.build_requirements()


@pytest.mark.parametrize(("toolkit", "fetches"), [("11.5", True), ("12.0", False)])
def test_the_wheels_replace_an_old_nvcc(machine, toolkit, fetches):
    machine(13, toolkit=toolkit)
    assert bool(setup.build_requirements()) == fetches


def test_an_old_nvcc_that_cannot_be_replaced_is_named(machine):
    machine(12, toolkit="11.5")
    with pytest.raises(SystemExit, match="nvcc is CUDA 11, and the kernels need 12"):
        setup.build_requirements()
