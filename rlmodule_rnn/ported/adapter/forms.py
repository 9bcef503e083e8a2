"""Tells the two forms of a port apart. A class may have each half in either form.

In the general form `setup` and `_forward` hand over to the legacy `__init__` and `forward`, through
`run_init` and `run_forward`. In the direct form they do the work themselves. A class that has both
kinds of method, and does not state its form, is tried out: those two calls announce themselves.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

import torch
from ray.rllib.core.columns import Columns

from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn._util.spaces import zeros_of
from rlmodule_rnn.modules.base import BaseModule, independent_copy
from rlmodule_rnn.ported.adapter.probe import private_randomness
from rlmodule_rnn.ported.defaults import copy_containers

Form = Literal["direct", "general"]


class _Delegated(BaseException):
    """Ends a trial. It is no `Exception`, which the user's code might catch."""


class _Trial:
    """In place of the boundary, in a copy that is being tried out."""

    raw_obs = False


def announce_delegation(model: BaseModule) -> None:
    if isinstance(vars(model).get("_boundary"), _Trial):
        raise _Delegated


def _try_setup(model: BaseModule, setup: Callable[..., object]) -> None:
    setup(_on_trial(model))


def _try_forward(model: BaseModule, forward: Callable[..., object]) -> None:
    with suppress(Exception):  # Or else it shares its layers.
        model = independent_copy(model)
    model, batch = _on_trial(model), {}
    with suppress(Exception):  # A part of another model has no such space.
        obs, state = zeros_of(model.observation_space), type(model).get_initial_state(model)
        obs = map_leaves(lambda x: x[None], obs) if state else obs
        row = {Columns.OBS: obs, Columns.STATE_IN: state}
        batch = map_leaves(lambda x: torch.as_tensor(x)[None], row)
    with torch.no_grad():
        forward(model, batch)


def _on_trial(model: BaseModule) -> BaseModule:
    trial = object.__new__(type(model))
    trial.__dict__.update(copy_containers(vars(model)))
    trial.__dict__.update(_boundary=_Trial(), _has_direct_setup=False, _has_direct_forward=False)
    return trial


class Half(NamedTuple):
    #: The class attribute that states its form.
    attribute: str
    method: str
    legacy_methods: tuple[str, ...]
    try_out: Callable[[BaseModule, Callable[..., object]], None]

    def is_direct(self, model: BaseModule) -> bool:
        stated, classes = getattr(type(model), self.attribute), _own_classes(model)
        owners = [cls for cls in classes if self.method in vars(cls)]
        if stated not in (None, "general", "direct") or (stated == "direct" and not owners):
            raise TypeError(
                f'{type(model).__name__}.{self.attribute} is {stated!r}. It must be "general", or '
                f'"direct" in a class that has a `{self.method}` of its own.'
            )
        if stated == "general" or not owners:
            return False
        if stated is None and self.has_legacy_method(model):
            if any(self._delegates(model, getattr(cls, self.method)) for cls in owners):
                return False
        helpers = vars(owners[0]).keys() & {"forward_rnn"}  # `_forward` still calls it.
        uncalled = [name for name in self.legacy_methods if name not in helpers]
        for heir in classes[: classes.index(owners[0])]:
            if ignored := next(filter(vars(heir).get, uncalled), None):
                raise TypeError(
                    f"{heir.__name__}.{ignored} would never be called: {owners[0].__name__} does "
                    f"that work in `{self.method}`. Override `{self.method}` instead, or run "
                    "`migrate undo` and then migrate both classes together. If it does hand over, "
                    f'set `{self.attribute} = "general"`.'
                )
        return True

    def has_legacy_method(self, model: BaseModule) -> bool:
        names = {name for owner in (model, *_own_classes(model)) for name in vars(owner)}
        # A legacy model may do its work in `__call__`.
        names |= {"forward"} if "__call__" in names else set()
        return not names.isdisjoint(self.legacy_methods)

    def unexpected_delegation(self, model: BaseModule) -> Exception:
        """For a method that was taken to do the work itself, and then hands it over."""
        name, legacy = type(model).__name__, self.legacy_methods[0]
        if not self.has_legacy_method(model):
            return NotImplementedError(f"{name} does not define `{legacy}`.")
        return TypeError(
            f"{name}.{self.method} hands over to `{legacy}`, but was taken for the direct form. "
            f'Set `{self.attribute} = "general"` in the class.'
        )

    def _delegates(self, model: BaseModule, method: Callable[..., object]) -> bool:
        try:
            # A direct method may well fail, since nothing is prepared for it.
            with private_randomness(), suppress(Exception):
                self.try_out(model, method)
        except _Delegated:
            return True
        return False


SETUP = Half("setup_form", "setup", ("__init__",), _try_setup)
FORWARD = Half(
    "forward_form", "_forward", ("forward", "forward_rnn", "value_function"), _try_forward
)


def _own_classes(model: BaseModule) -> tuple[type, ...]:
    """Its class and the ancestors before PortedModule, mixins included."""
    classes = type(model).__mro__
    return classes[: max(i for i, cls in enumerate(classes) if "run_init" in vars(cls))]
