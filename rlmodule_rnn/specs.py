"""Specs to put into a new-stack config."""

from __future__ import annotations

from typing import Any

from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlmodule_rnn.modules.actor_critic import RecurrentActorCritic
from rlmodule_rnn.options import Options


def recurrent_spec(**options: Any) -> RLModuleSpec:
    """A policy and a critic with memory and action masks, for PPO, APPO and IMPALA.

    Args:
        core: "gru" (default), "lstm", "mingru", "attention", "none", or a class of your own.
        core_options: Further keywords for the core, such as attention's `window`.
        hidden_size: The width of the core. 256 by default.
        num_layers: The depth of the core. 1 by default.
        max_seq_len: How many steps gradients flow back. 20 by default.
        mask_key: The observation's entry that holds the mask. "action_mask" by default, and
            then used if it is there. None turns masking off.
        prev_action, prev_reward: Feed them to the core. They need `configure`.
        normalize_observations: Scale Box observations by running statistics. Needs `configure`.
        fcnet_hiddens, fcnet_activation: The dense layers before the core.
        head_fcnet_hiddens: The dense layers after it.
        conv_filters: `[channels, kernel, stride]` of each layer for images.
        vf_share_layers: Use one encoder and core for the policy and the critic.
        free_log_std: Learn the spread of Box actions apart from the observation.
    """
    Options.checked(options)
    # Only what was given, so that the algorithm's own `model_config` can supply the rest.
    return RLModuleSpec(module_class=RecurrentActorCritic, model_config=options)
