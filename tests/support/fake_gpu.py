"""A fake GPU. Tensors stay on the CPU, but are tagged as on the device and checked against a GPU's restrictions.

It detects on any machine what would fail or stall on a real GPU: mixed devices, float64, and host transfers.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE, CPU = torch.device("mps"), torch.device("cpu")
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "masked_select", "unique"}
_FROM_DATA = {"tensor", "new_tensor"}


def _is_on_device(value):
    return getattr(value, "on_fake_gpu", False)


def _tag_on_device(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            assert tensor.dtype != torch.float64, "Apple's GPUs have no float64"
            tensor.on_fake_gpu = True
    return result


class FakeGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.traffic = []  # the names of the calls that copied to the device, or waited for it

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        name = function.__self__.__name__ if function.__name__ in ("__get__", "__set__") else function.__name__
        leaves = tree_leaves((arguments, options))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        on_device = any(map(_is_on_device, tensors))
        if name in ("device", "is_cpu") and on_device:
            return DEVICE if name == "device" else False
        if name in ("_parse_to", "_has_compatible_shallow_copy_type") or function.__name__ == "__set__":
            if on_device and name == "data":
                _tag_on_device(arguments[0])
            return function(*arguments, **options)
        target_device = next(
            (leaf for leaf in leaves if isinstance(leaf, torch.device)), CPU if name == "cpu" else None
        )
        if name == "to" and len(tensors) == 2:
            target_device = DEVICE if _is_on_device(tensors[1]) else CPU
        if name in ("to", "cpu") and target_device and (target_device == DEVICE) != _is_on_device(tensors[0]):
            self.traffic.append(name)
            arguments = (arguments[0].clone(), *arguments[1:])
        elif on_device and name not in ("to", "expand_as", "view_as"):
            self._check(name, arguments, tensors)
        on_device = target_device == DEVICE if target_device else on_device
        if on_device and name in _FROM_DATA:
            self.traffic.append(name)
        arguments, options = tree_map(lambda v: CPU if isinstance(v, torch.device) else v, (arguments, options))
        result = function(*arguments, **options)
        return _tag_on_device(result) if on_device else result

    def _check(self, name, arguments, tensors):
        assert name != "numpy", "NumPy cannot read a GPU tensor"
        if name in ("__getitem__", "__setitem__"):
            index = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:2]
            masks = [part for part in index if isinstance(part, Tensor) and part.dtype == torch.bool]
            if masks or any(isinstance(part, list | Tensor) and not _is_on_device(part) for part in index):
                self.traffic.append(name)
            assert _is_on_device(arguments[0]), "a tensor on the CPU is indexed from the GPU"
            return
        assert all(_is_on_device(tensor) or not tensor.ndim for tensor in tensors), f"{name} mixes devices"
        if name in _READS:
            self.traffic.append(name)
