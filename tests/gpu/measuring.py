"""The machine, the clock and the peak memory, for the checks that scripts/gpu_test.py runs."""

import gc
import os
import platform
import time
from functools import wraps
from importlib.metadata import PackageNotFoundError, version

import psutil
import torch

GB = 1e9
LIBRARIES = ["transformers", "tokenizers", "bitsandbytes", "peft", "numpy", "pandas", "numba", "spacy", "papermill"]


def version_of(library):
    try:
        return version(library)
    except PackageNotFoundError:
        return None


def describe_machine(device, size):
    """What the figures were measured on. It fails if the device cannot compute."""
    assert device == "cpu" or torch.cuda.is_available(), "PyTorch finds no CUDA device. To rehearse, give --device cpu"
    assert torch.ones(3, device=device).sum() == 3
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    machine = {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "memory_gb": psutil.virtual_memory().total / GB,
        "versions": versions | {library: version_of(library) for library in LIBRARIES},
    }
    if device == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        machine |= {"gpu": gpu.name, "gpu_memory_gb": gpu.total_memory / GB, "capability": f"{gpu.major}.{gpu.minor}"}
        machine["versions"] |= {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()}
    return machine


def seconds_of(work, device):
    """How long `work()` takes, with all that it has queued on the device."""
    wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def with_peak_memory(check):
    """Add to a check's figures the most that its tensors took on the GPU, and the most that PyTorch reserved there."""

    @wraps(check)
    def measured(device, size, **keywords):
        if device != "cuda":
            return check(device, size, **keywords) | {"peak_gpu_gb": None, "peak_gpu_reserved_gb": None}
        torch.cuda.init()
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        held_before = torch.cuda.memory_allocated()  # such as the encoder that instant keeps
        figures = check(device, size, **keywords)
        torch.cuda.synchronize()  # an error in a kernel belongs to this check, and not to the next
        return figures | {
            "peak_gpu_gb": (torch.cuda.max_memory_allocated() - held_before) / GB,
            "peak_gpu_reserved_gb": torch.cuda.max_memory_reserved() / GB,
        }

    return measured
