"""Lets Tune see the search spaces inside specs."""

from __future__ import annotations

from ray.rllib.algorithms import AlgorithmConfig

from rlmodule_rnn import _ray
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.options import SEARCHED
from rlmodule_rnn.ported.configuring import model_config_of


def lift_searches(config: AlgorithmConfig) -> None:
    """Tune looks into the config's `model_config`, which RLlib merges into that of each spec."""
    whole = _ray.explicit_spec(config)
    lifted: dict[str, object] = {}
    by_name = getattr(whole, "rl_module_specs", None)
    names = {id(spec): name for name, spec in by_name.items()} if isinstance(by_name, dict) else {}
    for spec in _ray.specs_of(config, RecurrentModule):
        own = model_config_of(spec)
        keys = {x: f"{names.get(id(spec), 'spec')}.{x}" for x in own if _ray.has_search(own[x])}
        if keys and _ray.search_choices(whole) is not None:
            raise ValueError(
                f"`{min(keys)}` is a search space in a spec that is itself one of several choices. "
                "Search over whole specs or over their options, but not both."
            )
        if keys:
            spec.model_config = own | {SEARCHED: keys}
            lifted |= {key: own[option] for option, key in keys.items()}
    if lifted:  # In a trial, the config already has what Tune drew.
        config.rl_module(model_config=lifted | _ray.explicit_model_config(config))
