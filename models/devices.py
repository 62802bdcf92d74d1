"""Choosing the device, and fitting torch to the machine."""

import ctypes
import math
import os
import platform
import time
from pathlib import Path

import torch

from jumpflow.models.errors import InputError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "cpu":
        return torch.device(name)
    if (gpu := "cuda:0" if name == "cuda" else name) in gpus:
        return torch.device(gpu)
    raise InputError(
        "bad_device", f"there is no device {name!r} here; use {', '.join(['auto', 'cpu', *gpus])}"
    )


def has_bfloat16(device: torch.device) -> bool:
    """Whether the processor has the instructions. Without them bfloat16 works, but far more slowly."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def has_int8() -> bool:
    """Whether the CPU has instructions for dot products of bytes."""
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_vnni", "avx_vnni", "dot"))


def cpu_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    """The cores' worth of time that a container may use. torch counts the host's cores instead."""
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:  # cgroups 2 and 1
        if (cgroup / files[0]).exists():
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
            return math.inf if quota in ("max", "-1") else int(quota) / int(period)
    return math.inf


def tune_process(threads: int | None = None) -> int:
    """Set and return the threads: by default, one for each core that this process may really use."""
    if platform.libc_ver()[0] == "glibc":
        # Left alone, malloc hands each pass's tensors back to the kernel, and the next pass faults them in.
        for option, size in (M_MMAP_THRESHOLD, 32 * 2**20), (M_TRIM_THRESHOLD, 256 * 2**20):
            ctypes.CDLL(None).mallopt(option, size)
    # These hold a bfloat16 kernel for each shape. Ours seldom repeat, so large ones only waste gigabytes.
    for cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(cache, "64")
    if threads is None and "OMP_NUM_THREADS" not in os.environ:
        threads = max(1, int(min(torch.get_num_threads(), cpu_quota())))
    if threads:
        torch.set_num_threads(threads)
    return torch.get_num_threads()


def matmul_rate(device: torch.device, dtype: torch.dtype = torch.float32, repeats: int = 5) -> float:
    """Arithmetic operations a second in a large matrix product, at best."""
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.randn(size, size, device=device).to(dtype)
    multiply, result = (torch._int_mm, torch.int32) if dtype == torch.int8 else (torch.mm, dtype)
    product, seconds = torch.empty_like(matrix, dtype=result), []
    for _ in range(repeats):
        started = time.perf_counter()
        multiply(matrix, matrix, out=product)[0, 0].item()  # reading waits for the device
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)
