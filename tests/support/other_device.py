"""A second device on any machine. Its tensors say "meta" and keep their numbers on the CPU.

As on a GPU, they refuse to be mixed with CPU tensors or to become NumPy arrays.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
#: A GPU takes these with CPU tensors among the later arguments.
_LENIENT = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, real):
        layout = {"strides": real.stride(), "storage_offset": real.storage_offset()}
        wrapper = cls._make_wrapper_subclass(
            cls, real.shape, dtype=real.dtype, device=DEVICE, **layout
        )
        wrapper.held = real
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a tensor on this device to numpy")
        return self.held.numpy().copy()

    # For a list, these two would make a real "meta" tensor, which has no numbers.
    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        return super().__getitem__(tuple(torch.tensor(x) if type(x) is list else x for x in parts))

    def new_tensor(self, data):
        return Elsewhere(self.held.new_tensor(data))

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"Elsewhere({self.held})"

    def __deepcopy__(self, memo):
        twin = Elsewhere(self.held.clone())
        is_weight = isinstance(self, torch.nn.Parameter)
        return memo.setdefault(
            id(self), torch.nn.Parameter(twin, self.requires_grad) if is_weight else twin
        )


def _compute(operation, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    is_there = any(isinstance(x, Elsewhere) for x in tensors)
    may_mix = operation.overloadpacket is aten.copy_ or (
        operation.overloadpacket in _LENIENT and isinstance(args[0], Elsewhere)
    )
    if is_there and not may_mix and any(x.ndim and not isinstance(x, Elsewhere) for x in tensors):
        raise RuntimeError(f"{operation} got tensors on two devices")
    if kwargs.get("device") is not None:
        is_there, kwargs = kwargs["device"] == DEVICE, kwargs | {"device": torch.device("cpu")}
    held, options = tree_map_only(Elsewhere, lambda x: x.held, (args, kwargs))
    result = operation(*held, **options)
    if is_there and torch.Tag.inplace_view in operation.tags:  # Such as `transpose_`.
        return return_and_correct_aliasing(operation, args, kwargs, Elsewhere(result))
    if operation._schema.is_mutable and isinstance(result, torch.Tensor):
        return kwargs.get("out", args[0])
    return tree_map_only(torch.Tensor, Elsewhere, result) if is_there else result


class _Creating(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})


def _then_moved(make):
    """These two fill a tensor without an operation that a mode would see."""

    def made(*args, device=None, **kwargs):
        return make(*args, **kwargs) if device is None else make(*args, **kwargs).to(device)

    return made


@contextmanager
def other_device():
    makers = {name: _then_moved(getattr(torch, name)) for name in ("tensor", "as_tensor")}
    with _Creating(), mock.patch.multiple(torch, **makers):
        yield DEVICE
