"""When a tensor's arithmetic may be done in NumPy instead."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.modules import module as _layers


def is_plain_array(x: Tensor) -> bool:
    """Whether `x` is in CPU memory, and no gradient, trace or export follows it."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.is_cpu
        and not x.requires_grad
        and x.dtype is not torch.bfloat16
        and not torch.jit.is_tracing()
        # Under `torch.vmap` and its kin a tensor has no memory of its own.
        and not torch._C._are_functorch_transforms_active()
    )


def layers_run_plainly() -> bool:
    """Whether a layer would do its own arithmetic and no more."""
    return not (
        torch.is_grad_enabled()
        or torch.is_autocast_enabled("cpu")
        or _layers._global_forward_hooks
        or _layers._global_forward_pre_hooks
    )
