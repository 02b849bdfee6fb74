"""Choosing a device and a precision."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from vocable.console import note, note_once
from vocable.errors import UserError, first_line

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA, else the CPU. MPS has never been tested, so it is used only when it is named.

    Each process of a run takes the GPU of its local rank.
    """
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = "cuda" if available["cuda"] else "cpu"
    if not available.get(name):
        raise UserError(f"device={name} is not available on this machine. Use device=auto or device=cpu.")
    if name == "mps":
        note_once("warning: device=mps has not been tested. If the results look wrong, use device=cpu.")
    if name != "cuda":
        return torch.device(name)
    index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    if index >= torch.cuda.device_count():
        raise UserError(f"There are more processes than the {torch.cuda.device_count()} GPUs here. Lower --nproc.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The type that matrix products run in. Trained weights stay in fp32 whatever it is."""
    if precision != "auto":
        return _DTYPES[precision]
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


@contextmanager
def unplanned_attention() -> Iterator[None]:
    """Keep attention off cuDNN, which stops to make a plan for every new length."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


@contextmanager
def autocast(device: torch.device, dtype: torch.dtype, keep_casts: bool = True) -> Iterator[None]:
    """With `keep_casts`, a weight is cast once however often it is used, at the price of a copy of them all."""
    half = dtype in (torch.float16, torch.bfloat16)
    with torch.autocast(device.type, dtype if half else None, half, keep_casts), unplanned_attention():
        yield


@cache
def can_compile(device: torch.device) -> bool:
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # No Triton, no C compiler, or a GPU that is too old: each fails in its own way.
        note(f"Training is slower, as torch.compile does not run here ({first_line(error)}).")
        return False
    return True


def seed_randomness(seed: int, device: torch.device) -> None:
    """`torch.manual_seed`, without the time that it spends on every other kind of device."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize()


def peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if device.type == "mps":
        return torch.mps.driver_allocated_memory()
    if os.name == "nt":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS, whose second word is the peak working set.
        this_process = ctypes.c_void_p(-1)
        ctypes.CDLL("kernel32").K32GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return counters[1]
    import resource

    unit = 1 if os.uname().sysname == "Darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
