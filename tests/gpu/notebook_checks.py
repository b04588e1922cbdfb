"""The experiment notebook, through papermill and a real kernel."""

import json
import os
from pathlib import Path

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from sklearn.metrics import matthews_corrcoef
from stand_ins import FLAN, make_stand_in

import dpmask_nb as dp

NOTEBOOK = Path(__file__).parents[2] / "nbs" / "experiments" / "run.ipynb"
FRACTIONS = {"full": 1.0, "small": 0.1}


def own_kernel():
    """A kernel in this Python, whatever kernel the user has called python3."""
    only_ipykernel = KernelSpecManager(kernel_dirs=[])
    sockets = {"transport": "ipc", "ip": "kernel"} if os.name == "posix" else {}  # files, which need no network
    return AsyncKernelManager(kernel_name="python3", kernel_spec_manager=only_ipykernel, **sockets)


def runs_experiment(device, size):
    make_stand_in(FLAN, size)
    parameters = {
        "corpus": "sample",
        "model": "dp-ft5",
        "fraction": FRACTIONS[size],
        "settings": json.dumps({"rounds": 2, "progress": False}),  # it must find the device by itself
        "out": "result.json",
    }
    kernel = own_kernel()
    try:
        papermill.execute_notebook(NOTEBOOK, "executed.ipynb", parameters, progress_bar=False, km=kernel)
    finally:
        if kernel.has_kernel:
            run_sync(kernel.shutdown_kernel)(now=True)

    result = dp.read_result("result.json")
    assert result["hardware"]["device"] == device, f"it ran on {result['hardware']['device']}"
    mcc = matthews_corrcoef(dp.load_corpus("sample").test["label"], result["predictions"])
    assert abs(result["scores"]["mcc"] - mcc) < 1e-6, "its score does not follow from its predictions"
    return {"random_stand_in_for": FLAN} | {key: result[key] for key in ("fit_seconds", "peak_memory_gb", "hardware")}
