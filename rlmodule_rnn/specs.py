"""Specs to put into a new-stack config."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlmodule_rnn.modules.actor_critic import RecurrentActorCritic
from rlmodule_rnn.modules.q_network import RecurrentQNetwork
from rlmodule_rnn.modules.random_play import RandomModule
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.modules.soft_actor_critic import RecurrentSoftActorCritic
from rlmodule_rnn.options import ActorCriticOptions, Options, QOptions, SACOptions

P = ParamSpec("P")


def _signature_of(
    options: Callable[P, Options],
) -> Callable[[Callable[..., RLModuleSpec]], Callable[P, RLModuleSpec]]:
    """Shows the options as a function's keywords, to type checkers, editors and `help`."""

    def decorate(spec: Callable[..., RLModuleSpec]) -> Callable[P, RLModuleSpec]:
        signature = inspect.signature(options).replace(return_annotation="RLModuleSpec")
        vars(spec)["__signature__"] = signature
        return spec

    return decorate


@_signature_of(ActorCriticOptions)
def recurrent_spec(**options: object) -> RLModuleSpec:
    """A policy and a critic with memory and action masks, for PPO, APPO, IMPALA, BC and MARWIL.

    Args:
        core: "gru" (default), "lstm", "lru", "mingru", "attention", "none", or your own class.
        core_options: Further keywords for the core, such as attention's `window`.
        hidden_size: The width of the core. 256 by default.
        num_layers: The depth of the core. 1 by default.
        max_seq_len: How many steps gradients flow back. 20 by default. None means whole episodes,
            under PPO, APPO and IMPALA, and needs `configure`.
        mask_key: The observation's entry that holds the mask. "action_mask" by default, and
            then used if it is there. None turns masking off.
        prev_action: Give the core the previous action. Needs `configure`.
        prev_reward: Give the core the previous reward. Needs `configure`.
        normalize_observations: Scale Box observations by running statistics. Needs `configure`.
        normalize_values: Learn the same whatever the scale of the rewards. Needs `configure`.
        fcnet_hiddens: The widths of the dense layers before the core.
        fcnet_activation: The activation of the dense layers. "tanh" by default.
        head_fcnet_hiddens: The widths of the dense layers after the core.
        conv_filters: `[channels, kernel, stride]` of each layer for images.
        encoder: Makes your nn.Module for the raw observation, from its space. A dict gives one for
            each key, and None there drops the key. `rlmodule_rnn.parts` has some.
        pointers: For a part of the action, the key of the entities among whose rows it chooses.
        depends_on: For a later part of the action, the earlier one that it is conditioned on.
        critic_only: Keys of the observation that only the critic reads.
        extra_loss: Makes your nn.Module that computes a further loss from the core's features.
        vf_share_layers: Use one encoder and core for the policy and the critic.
        free_log_std: Learn the spread of Box actions apart from the observation.
    """
    return _spec(RecurrentActorCritic, options)


@_signature_of(QOptions)
def recurrent_q_spec(**options: object) -> RLModuleSpec:
    """Q values with memory and action masks, for DQN. Call `configure` on the config.

    It takes the options of `recurrent_spec` but `vf_share_layers`, `free_log_std`, `critic_only`
    and `depends_on`, with ReLU and one hidden layer in the head by default. `dueling`, `double_q`,
    `epsilon` and `burn_in_len` are the DQNConfig's.
    """
    return _spec(RecurrentQNetwork, options)


@_signature_of(SACOptions)
def recurrent_sac_spec(**options: object) -> RLModuleSpec:
    """A policy and critics with memory, for SAC on a Box or a masked Discrete. Call `configure`.

    It takes the options of `recurrent_spec` but `vf_share_layers` and `depends_on`, with ReLU and
    one hidden layer in each head by default. `twin_q` and `target_entropy` are the SACConfig's.
    """
    return _spec(RecurrentSoftActorCritic, options)


def random_spec(
    *, mask_key: str | None = "action_mask", depends_on: Mapping[Any, str | int] | None = None
) -> RLModuleSpec:
    """An opponent that takes each legal choice equally often, and never learns.

    Its options mean what they do in `recurrent_spec`.
    """
    given: dict[str, Any] = {} if mask_key == Options.mask_key else {"mask_key": mask_key}
    return RLModuleSpec(module_class=RandomModule, model_config=given | {"depends_on": depends_on})


def _spec(module_class: type[RecurrentModule], options: dict[str, object]) -> RLModuleSpec:
    module_class.options_class.checked(options)
    # Only what was given, so that the algorithm's own `model_config` can supply the rest.
    return RLModuleSpec(module_class=module_class, model_config=options)
