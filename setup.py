"""Drives CMake, which alone knows how to compile. This file makes the choices about CUDA.

RICONV_EXT_CUDA=0 builds for the CPU alone, and RICONV_EXT_CUDA=1 insists on CUDA. CMAKE_ARGS is
passed on.
"""

import ctypes
import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

NVCC_WHEELS = ("cuda-nvcc", "nvvm", "cuda-crt", "cuda-runtime", "cuda-cccl")
# Before 13.2, CUDA's headers clash with those of glibc 2.42.
WHEELS_CUDA, WHEELS_MINOR = 13, 2
OLDEST_CUDA = 12
OLDEST_ARCHITECTURE = 75
# Each also runs on its later minor versions, and the PTX on every card from 9.0 on.
DEFAULT_ARCHITECTURES = "7.5 8.0 9.0+PTX 10.0 12.0"
NAMED_ARCHITECTURES = {
    "turing": "7.5+PTX",
    "ampere": "8.0 8.6+PTX",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0 12.0+PTX",
}


def driver_cuda_version() -> int | None:
    """The newest major version of CUDA that the NVIDIA driver can run, if there is a driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def toolkit_nvcc() -> str | None:
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which(f"{home}/bin/nvcc") or shutil.which("nvcc")
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def ask(nvcc: str, flag: str, pattern: str) -> list[str]:
    return re.findall(pattern, subprocess.check_output([nvcc, flag], text=True))


def cuda_version(nvcc: str) -> int:
    return int(ask(nvcc, "--version", r"release (\d+)")[0])


def usable_nvcc() -> str | None:
    nvcc = toolkit_nvcc()
    return nvcc if nvcc and cuda_version(nvcc) >= OLDEST_CUDA else None


def why_no_nvcc() -> str:
    if nvcc := toolkit_nvcc():
        return f"{nvcc} is CUDA {cuda_version(nvcc)}, and the kernels need {OLDEST_CUDA} or newer."
    return "There is no nvcc."


def wants_cuda() -> bool:
    choice = os.environ.get("RICONV_EXT_CUDA", "")
    if choice not in ("", "0", "1"):
        sys.exit(f"RICONV_EXT_CUDA must be 0 or 1, not {choice!r}")
    return choice == "1" or (not choice and bool(toolkit_nvcc() or driver_cuda_version()))


def check_driver(compiler: int, context: str = "") -> None:
    if (driver := driver_cuda_version()) and driver < compiler:
        other = f"point CUDA_HOME at a CUDA {driver} toolkit, " if driver >= OLDEST_CUDA else ""
        sys.exit(
            f"{context}The NVIDIA driver runs CUDA {driver}, but the compiler is CUDA {compiler}. "
            f"Update the driver (CUDA 13 needs 580 or newer), {other}"
            "or set RICONV_EXT_CUDA=0 to build for the CPU alone."
        )


def build_requirements() -> list[str]:
    """NVIDIA's wheels stand in for a missing or old toolkit, in pip's build environment alone."""
    if not wants_cuda() or usable_nvcc():
        return []
    check_driver(WHEELS_CUDA, f"{why_no_nvcc()} NVIDIA's wheels cannot stand in. ")
    return [f"nvidia-{name}=={WHEELS_CUDA}.{WHEELS_MINOR}.*" for name in NVCC_WHEELS]


def architectures(wanted: str, known: list[int]) -> list[str]:
    """TORCH_CUDA_ARCH_LIST in CMake's words, less the cards that are too old.

    A card that nvcc does not know gets the PTX of the newest one before it.
    """
    usable = [number for number in known if number >= OLDEST_ARCHITECTURE]
    chosen = []
    for name in re.findall(r"[^;,\s]+", wanted):
        for word in NAMED_ARCHITECTURES.get(name.lower(), name).split():
            if not (match := re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)?", word)):
                sys.exit(f"TORCH_CUDA_ARCH_LIST has {word!r}; expected a list like '8.0;9.0+PTX'")
            number, wants_ptx = int(match[1] + match[2]), bool(match[3])
            if number in usable:
                chosen.append(f"{number}-real")
            if wants_ptx or (number not in usable and number > OLDEST_ARCHITECTURE):
                before = max((n for n in usable if n <= number), default=OLDEST_ARCHITECTURE)
                chosen.append(f"{before}-virtual")
    if not chosen:
        sys.exit(f"TORCH_CUDA_ARCH_LIST={wanted!r} names no card from 7.5 on")
    return list(dict.fromkeys(chosen))


def cuda_options() -> list[str]:
    options = ["-DRICONV_EXT_CUDA=ON"]
    if not (nvcc := usable_nvcc()):
        try:
            wheel = importlib.metadata.distribution("nvidia-cuda-nvcc")
        except importlib.metadata.PackageNotFoundError:
            sys.exit(
                f"{why_no_nvcc()} Isolate the build, or install {' '.join(build_requirements())}"
            )
        root = wheel.locate_file(f"nvidia/cu{WHEELS_CUDA}")
        nvcc = f"{root}/bin/nvcc"
        options.append(f"-DCMAKE_CUDA_FLAGS=-L{root}/lib")
    check_driver(cuda_version(nvcc))
    wanted = os.environ.get("TORCH_CUDA_ARCH_LIST") or DEFAULT_ARCHITECTURES
    known = [int(number) for number in ask(nvcc, "--list-gpu-arch", r"compute_(\d+)")]
    chosen = architectures(wanted, known)
    return [
        *options,
        f"-DCMAKE_CUDA_COMPILER={nvcc}",
        f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(chosen)}",
    ]


class BuildWithCMake(build_ext):
    def run(self) -> None:
        output = Path(self.get_ext_fullpath("riconv_ext_native.any")).parent.resolve()
        for stale in output.glob("*/kernels.*"):
            stale.unlink()
        options = [f"-DPython_EXECUTABLE={sys.executable}", f"-DRICONV_EXT_OUTPUT={output}"]
        options += cuda_options() if wants_cuda() else []
        options += shlex.split(os.environ.get("CMAKE_ARGS", ""))
        # A fresh folder, since pip's build environment has a new path each time.
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["cmake", "-S", ".", "-B", folder, "-G", "Ninja", *options], check=True)
            subprocess.run(["cmake", "--build", folder], check=True)


if __name__ == "__main__":
    setup(
        packages=find_packages(include=["riconv_ext", "riconv_ext.*"]),
        ext_modules=[Extension("riconv_ext_native.baseline.kernels", [])],
        cmdclass={"build_ext": BuildWithCMake},
        setup_requires=build_requirements(),
    )
