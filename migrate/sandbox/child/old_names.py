"""Lets code for an earlier Ray, gym or NumPy import on the installed ones.

Every name leads to the installed package's own object, never to one of ours.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib
import importlib.machinery
import inspect
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from ray.rllib.policy import rnn_sequencing
from ray.rllib.utils import framework

from migrate.sandbox.child.envs import gym
from migrate.source.moves import NUMPY_REMOVALS, moved_to


def _look_up(dotted: str) -> Any:
    parts = dotted.split(".")
    found = importlib.import_module(parts[0])
    for i, part in enumerate(parts[1:], start=2):
        if not hasattr(found, part):
            importlib.import_module(".".join(parts[:i]))
        found = getattr(found, part)
    return found


def _moved(dotted: str) -> Any:
    new = "gymnasium" + dotted[3:] if dotted.startswith("gym.") else moved_to(dotted)
    if new != dotted:
        with contextlib.suppress(ImportError):
            return _look_up(new)
    raise AttributeError(f"{dotted} does not exist any more")


class _OldModules:
    """Stands in for modules that have moved, and finds each of their names at its new place."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> Any:
        if name.partition(".")[0] == "gym":
            has_moved = gym.__name__ == "gymnasium"
        else:
            has_moved = name.startswith("ray.") and moved_to(name) != name
            has_moved = has_moved and not importlib.machinery.PathFinder.find_spec(name, path)
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if has_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def look_up(name: str) -> Any:
            if name == "__all__":
                old = module.__name__
                real = _look_up("gymnasium" + old[3:]) if old[:3] == "gym" else _moved(old)
                return [n for n in vars(real) if not n.startswith("_")]
            if name.startswith("__") and name != "__version__":
                raise AttributeError(name)
            return _moved(f"{module.__name__}.{name}")

        vars(module)["__getattr__"] = look_up


def supply_moved_names(tree: ast.Module) -> None:
    """Put back the names that a file imports from modules which still exist."""
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.ImportFrom)
            and not node.level
            and (node.module or "").startswith("ray.")
        ):
            for alias in node.names:
                with contextlib.suppress(Exception):
                    module = importlib.import_module(node.module or "")
                    if not hasattr(module, alias.name):
                        setattr(module, alias.name, _moved(f"{node.module}.{alias.name}"))


def install() -> None:
    sys.meta_path.insert(0, _OldModules())
    for old, new in NUMPY_REMOVALS.items():
        if old not in vars(np):
            setattr(np, old, getattr(np, new[1:]) if new[0] == "." else getattr(builtins, new))

    with contextlib.suppress(ImportError, AttributeError):
        # What is left at the old place returns None, which silently removes the activation.
        framework.get_activation_fn = _moved("ray.rllib.utils.framework.get_activation_fn")

    real = rnn_sequencing.add_time_dimension
    if "seq_lens" in inspect.signature(real).parameters:

        def add_time_dimension(
            inputs: torch.Tensor, seq_lens: object = None, *args: object, **kwargs: Any
        ) -> Any:
            if "max_seq_len" in kwargs:
                seq_lens = torch.ones(len(inputs) // int(kwargs.pop("max_seq_len")))
            kwargs.update(zip(("framework", "time_major"), args))
            return real(inputs, seq_lens=seq_lens, **kwargs)

        rnn_sequencing.add_time_dimension = add_time_dimension


def as_nn_module(cls: type) -> type:
    """Ray 0.8's model classes were `nn.Module`s themselves."""
    if issubclass(cls, torch.nn.Module):
        return cls

    def construct(self: torch.nn.Module, *args: object, **kwargs: object) -> None:
        torch.nn.Module.__init__(self)
        cls.__init__(self, *args, **kwargs)

    return type(cls.__name__, (cls, torch.nn.Module), {"__init__": construct})
