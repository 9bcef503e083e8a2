"""Has Tune start its first trial in this process, with the same choices on any Ray."""

from __future__ import annotations

import importlib
import inspect
import math
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.registry import get_trainable_cls

from migrate.sandbox.child.errors import CannotCheck
from migrate.sandbox.child.tensors import seed_everything


def install() -> None:
    for module in (tune, importlib.import_module("ray.tune.tune")):
        vars(module).update(run=_run, run_experiments=_run_experiments)
    if hasattr(tune, "Tuner"):
        tune.Tuner.__init__, tune.Tuner.fit = _remember, _fit


def _run(run_or_experiment: object, *args: object, **kwargs: Any) -> None:
    if isinstance(run_or_experiment, (list, tune.Experiment)):
        _run_experiments(run_or_experiment)
    _start(run_or_experiment, kwargs.get("config") or {})


def _run_experiments(experiments: Any, *args: object, **kwargs: object) -> None:
    listed = experiments.values() if isinstance(experiments, Mapping) else experiments
    first = next(iter([listed] if isinstance(listed, tune.Experiment) else listed))
    spec = getattr(first, "spec", first)
    config = spec.get("config") or {}
    _start(spec["run"], {"env": spec["env"], **config} if spec.get("env") else config)


def _remember(self: Any, trainable: object = None, **kwargs: object) -> None:
    self.first_trial = trainable, kwargs.get("param_space") or {}


def _fit(self: Any) -> None:
    _start(*self.first_trial)


def _start(trainable: Any, space: Any) -> None:
    config = _first_variant(space.to_dict() if hasattr(space, "to_dict") else space)
    trainable = get_trainable_cls(trainable) if isinstance(trainable, str) else trainable
    if hasattr(trainable, "train"):
        trainable(config=config).train()
    else:
        # Ray 1 passed these to a function that took them.
        old = {"reporter": lambda **metrics: None, "checkpoint_dir": None}
        taken = inspect.signature(trainable).parameters
        result = trainable(config, **{key: value for key, value in old.items() if key in taken})
        list(result if isinstance(result, Iterator) else ())
    raise CannotCheck("Tune's first trial ends without building an algorithm")


def _first_variant(space: dict[str, Any]) -> dict[str, Any]:
    config = _first_choices(space)
    spec = _WithAttributes({**config, "config": config})
    pending = list(_sampled(config))
    # One function may read what another gives.
    for attempts_left in range(len(pending))[::-1]:
        for holder, key in list(_sampled(config)):
            try:
                seed_everything(0)
                function = holder[key].func
                value = function(spec) if inspect.signature(function).parameters else function()
                holder[key] = _first_choices(value)
                spec = _WithAttributes({**config, "config": config})
            except Exception:
                if not attempts_left:
                    raise
    return config


class _WithAttributes(dict):
    def __getattr__(self, name: str) -> Any:
        return _WithAttributes(self[name]) if isinstance(self[name], dict) else self[name]


def _is_domain(value: object) -> bool:
    return any(cls.__name__ == "Domain" for cls in type(value).__mro__)


def _first_choices(value: Any) -> Any:
    """The first point of a grid or a choice, and the lower end of a range."""
    if isinstance(value, dict) and list(value) == ["grid_search"]:
        return _first_choices(next(iter(value["grid_search"])))
    if type(value) is dict:
        return {key: _first_choices(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_first_choices, value))
    if not _is_domain(value) or hasattr(value, "func"):
        return value
    if hasattr(value, "categories"):
        return _first_choices(value.categories[0])
    sampler = getattr(value.sampler, "sampler", value.sampler) or SimpleNamespace()
    return value.lower if math.isfinite(value.lower) else getattr(sampler, "mean", 0.0)


def _sampled(holder: Any) -> Iterator[tuple[Any, Any]]:
    """The places of `sample_from`."""
    items = (
        holder.items()
        if type(holder) is dict
        else enumerate(holder)
        if type(holder) is list
        else ()
    )
    for key, value in items:
        yield from [(holder, key)] if _is_domain(value) else _sampled(value)
