"""What the old SAC built its model from. A port's model config holds all of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

#: The key for SAC's own settings. `configure` fills it in.
SAC_HEADS = "sac_heads"
SAC_SETTINGS = {
    "twin_q": True,
    "initial_alpha": 1.0,
    "target_entropy": "auto",
    "normalize_actions": True,
    "_use_beta_distribution": False,
}
#: The keys of its two networks' configs, with their earlier names. A dict under an earlier name
#: was merged with the default one. Since Ray 2.2 it replaces that, and is merged with `model`.
NETWORKS = {"policy_model_config": "policy_model", "q_model_config": "Q_model"}
_NETWORK: dict[str, Any] = {
    "fcnet_hiddens": [256, 256],
    "fcnet_activation": "relu",
    "post_fcnet_hiddens": [],
    "post_fcnet_activation": None,
    "custom_model": None,
    "custom_model_config": {},
}


def networks_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that an old config adds to its `model` dict."""
    keys = (*NETWORKS, *NETWORKS.values())
    return {key: config[key] for key in keys if isinstance(config.get(key), dict)}


def heads_in(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in SAC_SETTINGS if config.get(key, ...) is not ...}


def keywords_of(model: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the model's constructor. The networks' configs still lack the general defaults."""
    heads = SAC_SETTINGS | (model.get(SAC_HEADS) or {})
    keywords = {key: heads[key] for key in ("twin_q", "initial_alpha", "target_entropy")}
    shared = {k: v for k, v in model.items() if k not in (SAC_HEADS, *networks_in(model))}
    for key, old in NETWORKS.items():
        keywords[key] = _NETWORK | model[old] if old in model else shared | model.get(key, _NETWORK)
    return keywords
