"""The old stack's model config: its defaults, and the settings a port cannot honour."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeGuard

from rlmodule_rnn._old_stack.switches import as_the_model_saw

ModelConfig = dict[str, Any]

_INITIALISED_PARTS = {
    "fcnet": "weights",
    "post_fcnet": "weights",
    "lstm": "weights",
    "conv": "kernel",
    "conv_transpose": "kernel",
}

MODEL_DEFAULTS: dict[str, Any] = {
    "_disable_action_flattening": False,
    "_disable_preprocessor_api": False,
    "_time_major": False,
    "always_check_shapes": False,
    "attention_dim": 64,
    "attention_head_dim": 32,
    "attention_init_gru_gate_bias": 2.0,
    "attention_memory_inference": 50,
    "attention_memory_training": 50,
    "attention_num_heads": 1,
    "attention_num_transformer_units": 1,
    "attention_position_wise_mlp_dim": 32,
    "attention_use_n_prev_actions": 0,
    "attention_use_n_prev_rewards": 0,
    "conv_activation": "relu",
    "conv_filters": None,
    "custom_action_dist": None,
    "custom_model": None,
    "custom_model_config": {},
    "custom_preprocessor": None,
    "dim": 84,
    "encoder_latent_dim": None,
    "fcnet_activation": "tanh",
    "fcnet_hiddens": [256, 256],
    "framestack": True,
    "free_log_std": False,
    "grayscale": False,
    "log_std_clip_param": 20.0,
    "lstm_cell_size": 256,
    "lstm_use_prev_action": False,
    # False in every Ray that gave it a meaning; later ones hold a truthy placeholder.
    "lstm_use_prev_action_reward": False,
    "lstm_use_prev_reward": False,
    "max_seq_len": 20,
    "no_final_linear": False,
    "post_fcnet_activation": "relu",
    "post_fcnet_hiddens": [],
    "use_attention": False,
    "use_lstm": False,
    "vf_share_layers": True,
    "zero_mean": True,
    **{
        f"{part}_{tensor}_initializer{suffix}": None
        for part, weights in _INITIALISED_PARTS.items()
        for tensor in (weights, "bias")
        for suffix in ("", "_config")
    },
}


def copy_containers(value: object) -> Any:
    """Copy plain dicts and lists, which constructors edit, and share everything in them."""
    if type(value) is dict:
        return {key: copy_containers(item) for key, item in value.items()}
    if type(value) is list:
        return [copy_containers(item) for item in value]
    return value


def with_defaults(model_config: Mapping[str, Any] | None) -> dict[str, Any]:
    """A private copy of the config as the old stack handed it to a model."""
    config = copy_containers({**MODEL_DEFAULTS, **as_the_model_saw(model_config or {})})
    # `custom_options` is what Ray called `custom_model_config` before 0.8.6.
    config["custom_model_config"] = config["custom_model_config"] or config.get(
        "custom_options", {}
    )
    config.setdefault("custom_options", config["custom_model_config"])
    return config


def is_import_path(custom_model: object) -> TypeGuard[str]:
    """A model that is named so got its custom options as its whole config, and no wrapper."""
    return isinstance(custom_model, str) and "." in custom_model


def refuse_preprocessor(config: Mapping[str, Any], owner: str) -> None:
    if config.get("custom_preprocessor"):
        raise ValueError(
            f"`custom_preprocessor` is not applied to {owner}. Move it into a "
            "gymnasium.ObservationWrapper and remove the key."
        )
