"""Refuses entries of `rl_module(model_config=...)` that no module would act on."""

from __future__ import annotations

import difflib
import warnings
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module import RLModuleSpec

from rlmodule_rnn import _ray
from rlmodule_rnn.modules.random_play import RandomModule
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.options import INSTEAD, SEARCHED
from rlmodule_rnn.ported.configuring import model_config_of
from rlmodule_rnn.ported.module import PortedModule


def refuse_ignored_options(config: AlgorithmConfig) -> None:
    specs, shared = _ray.module_specs(config), _ray.changed_model_config(config)
    library = _ray.specs_of(config, RecurrentModule)
    # A port's model config is its old dict, whose keys are the class's own affair.
    ports = _ray.specs_of(config, PortedModule)
    specs = [spec for spec in specs if spec.module_class is not RandomModule]
    others = [spec for spec in specs if spec not in library and spec not in ports]
    asked = [*map(model_config_of, others), {} if library else shared]
    if any(given.get("normalize_observations") for given in asked):
        raise ValueError(
            "`normalize_observations` works only with the library's specs. For another module, "
            'use `env_runners(observation_filter="MeanStdFilter")`. If your module reads this key '
            "itself, rename the key."
        )
    if not library or len(library) < len(specs):
        return
    known = {name for spec in library for name in spec.module_class.options_class.names()}
    is_extended = any(
        not spec.module_class.__module__.startswith("rlmodule_rnn.") for spec in specs
    )
    lifted = {key for spec in library for key in model_config_of(spec).get(SEARCHED, {}).values()}
    for name, value in (item for item in shared.items() if item[0] not in lifted):
        if name in known:
            _refuse_shadowed(name, value, specs)
        elif "use_" in name and name in INSTEAD:
            if value:
                raise ValueError(f"`{name}` has no effect here. Give the spec `{INSTEAD[name]}`.")
        elif not is_extended and name not in _ray.algorithms_model_config(config):
            _object_to_unknown(name, known)


def _refuse_shadowed(name: str, value: object, specs: list[RLModuleSpec]) -> None:
    own = [model_config_of(spec).get(name, value) for spec in specs]
    if not any(_as_list(x) == _as_list(value) for x in own):
        raise ValueError(
            f"`{name}` is given in `model_config` and also in the spec, whose {own[0]!r} would "
            "always win. Remove it from the spec to set or search it in `model_config`."
        )


def _as_list(value: object) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _object_to_unknown(name: str, known: set[str]) -> None:
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    if instead := INSTEAD.get(name) or next(iter(near), None):
        raise ValueError(
            f"There is no option `{name}` in `model_config`. Did you mean `{instead}`?"
        )
    warnings.warn(
        f"`{name}` in `model_config` is no option of the spec, which ignores it.", stacklevel=4
    )
