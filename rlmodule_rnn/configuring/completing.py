"""`configure`: completes an AlgorithmConfig for the modules on it."""

from __future__ import annotations

import dataclasses
from numbers import Real
from typing import Any, TypeVar

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.utils import force_list

from rlmodule_rnn import _ray
from rlmodule_rnn._ray import specs_of
from rlmodule_rnn._ray.remnants import old_setting
from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.configuring.adding import complete_added_modules, trained_without
from rlmodule_rnn.configuring.learning_options import prepare_learning, wants_whole_episodes
from rlmodule_rnn.configuring.option_checks import refuse_ignored_options
from rlmodule_rnn.configuring.searches import lift_searches
from rlmodule_rnn.configuring.self_check import may_be_fast
from rlmodule_rnn.connectors.pipelines import Needs, RolloutConnectors, TrainingConnectors
from rlmodule_rnn.connectors.turns import TWO_LEARNERS
from rlmodule_rnn.fast.switch import switch_off, switch_on
from rlmodule_rnn.mends.applying import mend
from rlmodule_rnn.mends.extra_losses import AddsExtraLosses
from rlmodule_rnn.mends.runners import refuse_old_stack
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.modules.random_play import RandomModule
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.off_policy.configuring import prepare_replay, refuse_rainbow
from rlmodule_rnn.offline.configuring import prepare_offline
from rlmodule_rnn.options import Options, as_drawn, reads_earlier_steps
from rlmodule_rnn.ported.configuring import may_read_earlier_steps, model_config_of, prepare_ports
from rlmodule_rnn.ported.module import PortedModule

Config = TypeVar("Config", bound=AlgorithmConfig)


def configure(config: Config, *, fast: bool = True) -> Config:
    """Add what the modules on `config` need, and refuse a set-up that would train wrongly.

    Call it last. It changes `config` and returns it; a second call changes nothing.
    With any module, RLlib's own too, it applies `observation_filter` and `clip_rewards`, and mends
    the faults of RLlib that change learning.

    Args:
        config: An AlgorithmConfig that has its env, its specs and all its other settings.
        fast: Sample and learn with less overhead, to the same updates. False leaves RLlib's own
            sampling loop, connectors and updates in place.
    """
    if not isinstance(config, AlgorithmConfig):
        raise TypeError(
            f"`configure` takes an AlgorithmConfig such as PPOConfig(), not {type(config).__name__}"
            ". For a dict, use `PPOConfig().update_from_dict(...)`."
        )
    has_own_modules = bool(specs_of(config, BaseModule))
    _refuse_ignored_settings(config)
    lift_searches(config)
    refuse_ignored_options(config)
    if has_own_modules:
        _refuse_other_algorithms(config)
        _refuse_unsupported(config)
    prepare_ports(config, specs_of(config, PortedModule))
    if specs_of(config, RecurrentModule):
        _prepare_library_modules(config)
        prepare_learning(
            config, [_settings_of(config, x) for x in specs_of(config, RecurrentModule)]
        )

    if config.is_multi_agent and (has_own_modules or specs_of(config, RandomModule)):
        _prepare_many_agents(config)

    needs, learns_from = _needs_of(config, has_own_modules), record_of(config).learns_from
    if has_own_modules and learns_from == "replay":
        lengths = _sequence_lengths(config)
        prepare_replay(config, lengths)
        needs = dataclasses.replace(needs, replayed_sequences=bool(lengths))
    elif has_own_modules and learns_from == "recordings":
        reads_episodes = prepare_offline(config, _sequence_lengths(config))
        needs = dataclasses.replace(needs, recorded_episodes=reads_episodes)
        if needs.extra_loss:
            config.learners(learner_class=mixed(AddsExtraLosses, config.learner_class))

    in_rollouts, in_training = _ray.connector_factories(config)
    config.env_runners(env_to_module_connector=RolloutConnectors.after(in_rollouts, needs))
    _clip_rewards_in_evaluation(config, in_rollouts, needs)
    if has_own_modules:
        config.learners(learner_connector=TrainingConnectors.after(in_training, needs))
    switch_off(config)
    has_connectors = getattr(in_rollouts, "theirs", in_rollouts) is not None
    mend(config, has_statistics=needs.old_filter or needs.normalize or has_connectors)
    if fast and has_own_modules and may_be_fast(config, configure):
        switch_on(config)
    return config


def _needs_of(config: AlgorithmConfig, has_own_modules: bool) -> Needs:
    library = [_settings_of(config, spec) for spec in specs_of(config, RecurrentModule)]
    is_alone = len(library) == len(_ray.module_specs(config)) == 1 and not config.is_multi_agent
    return Needs(
        multi_agent=config.is_multi_agent,
        several_learners=config.num_learners > 1,
        old_filter=old_setting(config, "observation_filter") != "NoFilter" and not library,
        normalize=any(own.get("normalize_observations") for own in library),
        masks=bool(library),
        mask_key=library[0].get("mask_key", Options.mask_key) if is_alone else None,
        clip_rewards=_reward_limit(config, config.clip_rewards),
        own_modules=has_own_modules,
        estimates_advantages=record_of(config).estimates_advantages,
        mask_readers=_mask_readers(config),
        extra_loss=any(own.get("extra_loss") for own in library),
        whole_episodes=any(map(wants_whole_episodes, library)),
    )


def _mask_readers(config: AlgorithmConfig) -> str:
    classes = [spec.module_class for spec in _ray.module_specs(config) if spec.module_class]
    written = [cls for cls in classes if not cls.__module__.startswith(("ray.", "rlmodule_rnn."))]
    if any(not issubclass(cls, BaseModule) for cls in written):
        return "user"
    return "ports" if specs_of(config, PortedModule) else ""


def _settings_of(config: AlgorithmConfig, spec: RLModuleSpec) -> dict[str, Any]:
    """The model config that the module will get."""
    return as_drawn(config.model_config | model_config_of(spec))


def _reward_limit(config: AlgorithmConfig, setting: object) -> bool | float:
    if setting is None:
        # The old stack's default, which a config written for the new one does not expect.
        return not specs_of(config, RecurrentModule) and _ray.is_atari(config)
    if not isinstance(setting, Real):
        raise ValueError(
            f"`clip_rewards` must be True (keep the sign), False or a limit, not {setting!r}. For "
            "anything else, wrap the env in gymnasium's `ClipReward` or `TransformReward`."
        )
    return setting if isinstance(setting, bool) else abs(float(setting))


def _clip_rewards_in_evaluation(
    config: AlgorithmConfig, theirs: _ray.ConnectorFactory | None, needs: Needs
) -> None:
    overrides = config.evaluation_config
    if isinstance(overrides, dict) and "clip_rewards" in overrides:
        limit = _reward_limit(config, overrides["clip_rewards"])
        factory = RolloutConnectors.after(
            overrides.get(_ray.ENV_TO_MODULE_KEY, theirs),
            dataclasses.replace(needs, clip_rewards=limit),
        )
        config.evaluation_config = overrides | {_ray.ENV_TO_MODULE_KEY: factory}


def _sequence_lengths(config: AlgorithmConfig) -> list[Any]:
    """The `max_seq_len` of each module that may read earlier steps."""
    lengths = []
    for spec in specs_of(config, BaseModule):
        own = _settings_of(config, spec)
        is_port = issubclass(spec.module_class, PortedModule)
        if may_read_earlier_steps(spec.module_class, own) if is_port else _has_memory(spec, own):
            lengths.append(own.get("max_seq_len", Options.max_seq_len))
    return lengths


def _has_memory(spec: RLModuleSpec, model_config: dict[str, Any]) -> bool:
    if issubclass(spec.module_class, RecurrentModule):
        return reads_earlier_steps(model_config)
    return spec.module_class.get_initial_state is not BaseModule.get_initial_state


def _refuse_ignored_settings(config: AlgorithmConfig) -> None:
    refuse_old_stack(config)
    if (given := old_setting(config, "observation_filter")) not in ("NoFilter", "MeanStdFilter"):
        raise ValueError(
            f"`observation_filter={given!r}` has no equivalent. Use "
            '"MeanStdFilter", or an `env_to_module_connector` of your own.'
        )


def _refuse_other_algorithms(config: AlgorithmConfig) -> None:
    algorithm, record = type(config).__name__, record_of(config)
    if (wanted := record.spec) is None:
        raise ValueError(
            f"{algorithm} needs modules of its own. These train under PPO, APPO, IMPALA, DQN, "
            "SAC, BC and MARWIL."
        )
    for spec in specs_of(config, RecurrentModule):
        if (given := spec.module_class.spec_name) != wanted:
            raise ValueError(f"{algorithm} cannot train the module of `{given}`. Use `{wanted}`.")
        if record.has_q_heads:
            refuse_rainbow(config)


def _refuse_unsupported(config: AlgorithmConfig) -> None:
    if config.episode_lookback_horizon < 1:
        raise ValueError(
            "`episode_lookback_horizon=0` drops the state wherever an episode is cut. Remove the "
            "setting, or make it 1 or more."
        )
    count = sum(not hasattr(s.module_class, "is_scripted") for s in _ray.module_specs(config))
    count -= len(specs_of(config, RandomModule))
    kinds = [len(specs_of(config, kind)) for kind in (PortedModule, RecurrentModule)]
    if old_setting(config, "observation_filter") != "NoFilter" and count not in kinds:
        raise ValueError(
            "`observation_filter` applies to all modules, which must then all be ported or all be "
            "from the library. Otherwise remove it and use `normalize_observations=True`."
        )
    if config.is_multi_agent and config.num_learners > 1 and _starts_with_turns(config):
        raise ValueError(TWO_LEARNERS)
    replays = record_of(config).learns_from == "replay"
    if config.is_multi_agent and replays and not _ray.JOINS_CHUNKS_WITH_TURNS:
        if config.batch_mode != "complete_episodes" and _starts_with_turns(config):
            raise ValueError(
                "This Ray's replay buffers crash on cut episodes in which agents take turns. Set "
                '`batch_mode="complete_episodes"`, or use Ray 2.55 or later.'
            )


def _starts_with_turns(config: AlgorithmConfig) -> bool:
    env = _ray.make_env(config)
    if env is None:
        return False
    try:
        acting, _ = env.reset()
        return len(acting) < len(env.possible_agents or env.agents)
    finally:
        env.close()


def _prepare_library_modules(config: AlgorithmConfig) -> None:
    specs = specs_of(config, RecurrentModule)
    if old_setting(config, "observation_filter") == "MeanStdFilter":
        for spec in specs:
            spec.model_config = {"normalize_observations": True, **model_config_of(spec)}
    if record_of(config).learns_from == "recordings" and any(
        _settings_of(config, spec).get("normalize_observations") for spec in specs
    ):
        raise ValueError(
            "Running statistics are gathered in rollouts, which offline learning does not train "
            "on. Remove `normalize_observations` and `observation_filter`, and rescale the data."
        )


def _prepare_many_agents(config: AlgorithmConfig) -> None:
    if len(specs_of(config, PortedModule)) < len(specs_of(config, BaseModule)) or specs_of(
        config, RandomModule
    ):
        # RLlib's check steps the env with random actions, legal or not.
        config.environment(disable_env_checking=True)
    specs = getattr(_ray.explicit_spec(config), "rl_module_specs", None)
    by_name = specs.items() if isinstance(specs, dict) else ()
    if random := {name for name, spec in by_name if spec.module_class is RandomModule}:
        config.policies_to_train = trained_without(config, random)
    hooks = force_list(config.callbacks_on_algorithm_init)
    if complete_added_modules not in hooks:
        config.callbacks_on_algorithm_init = [complete_added_modules, *hooks]
