"""How far memory use rises during a call."""

import ctypes
import re
from pathlib import Path

import torch


def peak_mebibytes(function, device):
    """On a CPU it is the resident size, which counts native peers too, and needs Linux."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _high_water()
    function()
    return (_high_water() - before) / 2**10


def _high_water():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
