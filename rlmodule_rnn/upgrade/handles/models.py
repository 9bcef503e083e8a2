"""`policy.model`: a port that answers the old calls."""

from __future__ import annotations

from typing import Any

from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn.ported.module import PortedModule


class _CalledTheOldWay:
    """A second face of one module: both objects have the same `__dict__`."""

    __slots__ = ()

    def __call__(self, input_dict: Any, state: Any = None, seq_lens: Any = None) -> Any:
        return _true_face(self)(input_dict, state or [], seq_lens)

    def from_batch(self, train_batch: Any, is_training: bool = True) -> Any:
        return self(train_batch)

    def value_function(self) -> Any:
        module = _true_face(self)
        return module.value_function()

    # A property, since a direct port has an attribute of this name.
    get_initial_state = property(lambda self: _true_face(self).initial_state_list)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _itself, (_true_face(self),)


def _itself(module: Any) -> Any:
    return module


def _face(module: Any, cls: Any) -> Any:
    face = object.__new__(cls)
    object.__setattr__(face, "__dict__", vars(module))
    return face


def _true_face(model: Any) -> Any:
    return _face(model, type(model).__bases__[-1])


def as_old_model(module: Any) -> Any:
    if not isinstance(module, PortedModule):
        return module
    return _face(module, mixed(_CalledTheOldWay, type(module)))
