"""Apple's GPU, simulated on a CPU: what it refuses, but not its arithmetic or its speed.

Every tensor stays in ordinary memory. A mark on its storage says that it is "on the device", so views share the mark.
A `TorchFunctionMode` sees each call into PyTorch, passes the mark from inputs to outputs, and raises what MPS raises.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, MPS = torch.device("cpu"), torch.device("mps", 0)
NO_FLOAT64 = "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64."
# These read only the shape of their other tensor, or are there to cross between devices.
MAY_MIX = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type", "__set__", "backward"}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
# In PyTorch 2.7's native_functions.yaml, these have no kernel for MPS.
MISSING = {"embedding_bag", "cummax", "cummin", "linalg_eigh"}


def on_device(tensor):
    return getattr(tensor.untyped_storage(), "on_mps", False)


def _mark(tensor):
    tensor.untyped_storage().on_mps = True


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


class SimulatedMps(TorchFunctionMode):
    """`largest` is the most bytes that one tensor on the device may take. Set it to make memory run out."""

    def __init__(self):
        super().__init__()
        self.largest, self.shortages, self.calls = float("inf"), 0, 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "type_as"):
            return self._move(name, args[0], args[1:], kwargs)
        if name == "as_tensor" and isinstance(args[0], Tensor):
            return self._move(name, args[0], (), kwargs)
        if name == "_parse_to":
            return function(*args, **kwargs)
        inputs = _tensors((args, kwargs))
        there = any(map(on_device, inputs))
        if kwargs.get("device") is not None:  # a tensor is being made, and says where
            there = torch.device(kwargs["device"]).type == "mps"
            kwargs["device"] = CPU if there else kwargs["device"]
        elif there:
            self._check(name, args, inputs)
        result = function(*args, **kwargs)
        if there and name in ("tensor", "as_tensor") and not any(map(on_device, inputs)):
            result = result.clone()
        if there:
            storages = {id(tensor.untyped_storage()) for tensor in inputs}
            self._allocate(tensor for tensor in _tensors(result) if id(tensor.untyped_storage()) not in storages)
        return result

    def _attribute(self, getter, tensor):
        value, name = getter(tensor), getattr(getter.__self__, "__name__", "")
        if not on_device(tensor):
            return value
        if name == "grad" and value is not None:
            _mark(value)
        return {"device": MPS, "is_mps": True, "is_cpu": False}.get(name, value)

    def _move(self, name, tensor, args, kwargs):
        copy = kwargs.pop("copy", False)
        if name == "cpu":
            device, dtype = CPU, None
        elif args and isinstance(args[0], Tensor):
            device, dtype = (MPS if on_device(args[0]) else args[0].device), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        was_there = on_device(tensor)
        there = was_there if device is None else device.type == "mps"
        # A copy that also casts meets float64 on the device, either itself or when its gradient comes back.
        if (there or was_there) and torch.float64 in (tensor.dtype, dtype):
            raise TypeError(NO_FLOAT64)
        moved = Tensor.to(tensor, None if there else device, dtype, copy=copy or there != was_there)
        if there and moved is not tensor:
            self._allocate([moved])
        return moved

    def _check(self, name, args, inputs):
        self.calls += 1
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert mps:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if name in MISSING:
            raise NotImplementedError(f"The operator 'aten::{name}' is not currently implemented for the MPS device.")
        if any(tensor.dtype == torch.float64 and tensor.ndim for tensor in inputs):
            raise TypeError(NO_FLOAT64)
        if name in INDEXING:  # the indices may be on the CPU
            inputs = _tensors((args[0], args[2:]))
        if name not in MAY_MIX and any(tensor.ndim and not on_device(tensor) for tensor in inputs):
            raise RuntimeError(f"{name}: Expected all tensors to be on the same device, but found mps:0 and cpu!")

    def _allocate(self, tensors):
        for tensor in tensors:
            if tensor.dtype == torch.float64:
                raise TypeError(NO_FLOAT64)
            if tensor.nbytes > self.largest:
                self.shortages += 1
                raise RuntimeError(f"MPS backend out of memory. Tried to allocate {tensor.nbytes} bytes.")
            _mark(tensor)


@contextmanager
def simulated_mps():
    """A block in which this machine seems to be a Mac with Apple's GPU, and no other."""
    replies = {
        "torch.backends.mps.is_available": True,
        "torch.cuda.is_available": False,
        "torch.mps.get_rng_state": None,
        "torch.mps.set_rng_state": None,
        "torch.mps.manual_seed": None,
        "torch.Event": torch.cpu.Event(),  # with which transformers waits for the device while it generates
    }
    with ExitStack() as stack:
        stack.enter_context(patch.dict("os.environ", DPMASK_DEVICE=""))
        for name, reply in replies.items():
            stack.enter_context(patch(name, return_value=reply))
        yield stack.enter_context(SimulatedMps())
