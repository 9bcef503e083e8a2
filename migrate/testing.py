"""Checks to call from your own tests."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gymnasium import Env
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from migrate.codes import Finding, Level
from migrate.doctor.checks import examine
from migrate.doctor.module_harness import ModuleHarness
from migrate.files.discover import discover
from migrate.sandbox.child import serialization
from migrate.sandbox.child.loader import Loader
from migrate.verify.compare import compare_with_recording
from rlmodule_rnn.ported.adapter.probe import private_randomness

__all__ = ["assert_matches_recording", "diagnose", "load"]


def load(reference: str, search_paths: Iterable[str | Path] = ()) -> Any:
    """Import `pkg.mod:Name` from these folders. In a script, training does not start."""
    module, _, name = reference.partition(":")
    folders = [Path(path).resolve() for path in search_paths]
    loader = Loader({str(file): str(file) for file in discover(folders).files})
    with loader.active([str(folder) for folder in folders]):
        return loader.load(module, name)


def assert_matches_recording(
    module_class: type,
    path: str | os.PathLike[str],
    connectors: Callable[..., object] | None = None,
) -> None:
    """Fail unless the class gives what `migrate verify --emit-tests` recorded of the legacy one.

    `connectors` is an `env_to_module_connector` factory, if the port needs one of yours.
    """
    __tracebackhide__ = True
    with private_randomness():
        outcome = compare_with_recording(module_class, serialization.load(Path(path)), connectors)
    if outcome.differences:
        lines = "".join(f"\n  {difference}" for difference in outcome.differences)
        raise AssertionError(f"{module_class.__name__} differs from its recording:{lines}")


def diagnose(module: RLModule | RLModuleSpec, env: Env | None = None) -> list[Finding]:
    """What `migrate doctor` finds in an RLModule, which is left as it is; empty if nothing.

    Each finding has `code`, `message`, `path` and `line`. Without `env`, observations are made up.
    """
    with private_randomness():
        findings = examine(ModuleHarness(module, env))
    return [finding for finding in findings if finding.rule.level is Level.MANUAL]
