"""What a benchmark ran on."""

import importlib.metadata
import re
from pathlib import Path

import torch

import riconv_ext as rx
from riconv_ext import native

_DISTRIBUTIONS = {"faiss": "faiss-cpu", "KeOps": "pykeops"}


def _hardware(device):
    if device.type == "cuda":
        return torch.cuda.get_device_name()
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = model[1] if model else "CPU"
    return f"{name}, {native.instruction_sets()[0]}, {torch.get_num_threads()} threads"


def _libraries(peer):
    """The versions of torch, and of any library that the peer's name has in it."""
    for word in dict.fromkeys(["torch", *peer.split()]):
        try:
            yield f"{word} {importlib.metadata.version(_DISTRIBUTIONS.get(word, word))}"
        except importlib.metadata.PackageNotFoundError:
            continue


def describe(device, peer):
    libraries = ", ".join(_libraries(peer))
    return dict(hardware=_hardware(device), release=rx.__version__, libraries=libraries)
