"""Builds the back ends that only the tests use: the emulator, and any with sanitizers."""

import functools
import importlib.util
import subprocess
import sys
from pathlib import Path

import cmake
import ninja

ROOT = Path(__file__).parent.parent


@functools.cache
def built_for_tests(name, sanitize):
    folder = ROOT / "build" / ("sanitized" if sanitize else "emulator")
    options = {
        "CMAKE_MAKE_PROGRAM": Path(ninja.BIN_DIR) / "ninja",
        "Python_EXECUTABLE": sys.executable,
        "RICONV_EXT_EMULATOR": True,
        "RICONV_EXT_SANITIZE": sanitize,
    }
    definitions = [f"-D{key}={value}" for key, value in options.items()]
    for arguments in (
        ["-S", ROOT, "-B", folder, "-G", "Ninja", *definitions],
        ["--build", folder, "--target", name],
    ):
        # The sanitizer's runtime is for the kernels, not for the compiler.
        command = ["env", "-u", "LD_PRELOAD", Path(cmake.CMAKE_BIN_DIR) / "cmake", *arguments]
        subprocess.run(command, check=True)
    (library,) = (folder / "riconv_ext_native" / name).glob("kernels*")
    spec = importlib.util.spec_from_file_location(f"test_build_{name}.kernels", library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
