"""When torch's work may be done in NumPy instead. Torch has no public way to ask most of this."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules import module as _layers

T = TypeVar("T")


def is_unobserved() -> bool:
    """Whether no trace, export, `vmap` or the like follows what is computed."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
    )


def is_unhooked() -> bool:
    """Whether a layer without hooks of its own would do its arithmetic and no more."""
    return is_unobserved() and not (
        torch.is_autocast_enabled("cpu")
        or _layers._global_forward_hooks
        or _layers._global_forward_pre_hooks
    )


def layers_run_plainly() -> bool:
    """The same, and no gradient is wanted."""
    return not torch.is_grad_enabled() and is_unhooked()


def is_plain_array(x: Tensor) -> bool:
    return type(x) is Tensor and x.is_cpu and not x.requires_grad and x.dtype is not torch.bfloat16


def has_hooks(layer: nn.Module) -> bool:
    return bool(layer._forward_hooks or layer._forward_pre_hooks) or "forward" in vars(layer)


def has_backward_hooks(layer: nn.Module) -> bool:
    return bool(layer._backward_hooks or layer._backward_pre_hooks)


class Derived(Generic[T]):
    """Holds what `make` makes of a module, until a layer, hook or weight's memory is replaced."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make
        self._registries: list[dict[Any, Any]] = []
        self._empty: list[dict[Any, Any]] = []
        self._attributes: list[dict[str, Any]] = []
        self._weights: list[Tensor] = []
        self._fingerprint: list[int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._make,)  # A copy of the module has other memory.

    def _members(self) -> Any:
        return chain.from_iterable(map(dict.values, self._registries))

    def _current(self) -> list[int]:
        return [
            *map(id, self._members()),
            *map(len, self._attributes),
            *map(Tensor.data_ptr, self._weights),
        ]

    def of(self, module: nn.Module) -> T:
        if any(self._empty) or self._current() != self._fingerprint:
            layers = list(module.modules())
            kinds = "_modules", "_parameters", "_forward_hooks", "_forward_pre_hooks"
            registries = [vars(layer)[kind] for layer in layers for kind in kinds]
            self._registries = [registry for registry in registries if registry]
            self._empty = [registry for registry in registries if not registry]
            self._attributes, self._weights = list(map(vars, layers)), list(module.parameters())
            # Alive, so that nothing else can get their IDs or addresses.
            self._kept = [*self._members(), *(weight.detach() for weight in self._weights)]
            self._value = self._make(module)
            self._fingerprint = self._current()
        return self._value
