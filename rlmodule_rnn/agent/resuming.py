"""`resume`: trains on from a converted checkpoint, or from the weights of a new one."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from gymnasium import Space
from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner import Learner
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModule, RLModuleSpec
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from rlmodule_rnn import _ray
from rlmodule_rnn._old_stack.sac import SAC_HEADS
from rlmodule_rnn._old_stack.table import HEAD_SETTINGS
from rlmodule_rnn._ray.remnants import old_setting
from rlmodule_rnn._util.spaces import leaves_by_path
from rlmodule_rnn._util.statistics import Moments, RunningFilter, state_holding, statistics_name
from rlmodule_rnn.agent import loading, saved
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.checkpoints.converted import ACTION_SETTINGS, Converted, converted_policies
from rlmodule_rnn.configuring.completing import configure
from rlmodule_rnn.mends.copies import filters_of
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.ported.adapter.unregistered import registered_part
from rlmodule_rnn.ported.defaults import MODEL_DEFAULTS, with_defaults
from rlmodule_rnn.ported.filter import OldMeanStdFilter
from rlmodule_rnn.ported.q_heads import Q_HEADS, QHeads

T = TypeVar("T")

#: What each kind of optimizer keeps for a parameter.
_KEPT = {torch.optim.Adam: "exp_avg", torch.optim.RMSprop: "square_avg"}
#: Changing these leaves what the weights compute as it was.
_HARMLESS = ("custom_model", "max_seq_len", "attention_memory_training")


class ConvertedPolicy(NamedTuple):
    module: RLModule
    rest: Converted
    #: Those of `normalize_observations`, by the position of their leaf.
    statistics: Mapping[int | None, Moments] = {}

    @classmethod
    def read(cls, folder: Path) -> ConvertedPolicy:
        return cls(saved.module_in(folder), Converted.read(folder))


Policies = dict[str, ConvertedPolicy]


def resume(config: AlgorithmConfig, path: str | os.PathLike[str]) -> Algorithm:
    """Build `config`'s algorithm at the point where `migrate checkpoint`'s policies left off.

    The checkpoint gives the modules, unless `config` has specs, and their weights, filter,
    optimizer state and counters. `config` gives the env and the rest, and is left unchanged.

    A checkpoint of the new stack gives a warm start: its weights and observation statistics, with
    a fresh optimizer and counters.
    """
    if not isinstance(config, AlgorithmConfig):
        raise TypeError("`resume` takes an AlgorithmConfig such as PPOConfig(), then the path.")
    root = saved.checkpoint_folder(path)
    is_converted = bool(converted_policies(root))
    policies = _assigned(_read(root) if is_converted else _read_new(root, config), config)
    config = config.copy(copy_frozen=False)
    _add_specs(config, policies)
    _add_settings(config, [policy.rest for policy in policies.values()], policies)
    _add_q_heads(config, policies)
    _add_sac_heads(config, policies)
    algo = configure(config).build_algo()
    try:
        _check_fit(algo, policies)
        weights = {name: policy.module.get_state() for name, policy in policies.items()}
        load(algo, weights, {name: policy.rest for name, policy in policies.items()})
        totals = {
            statistics_name(name if config.is_multi_agent else None, leaf): moments
            for name, policy in policies.items()
            for leaf, moments in policy.statistics.items()
        }
        add_statistics(algo, state_holding(totals))
    except BaseException:
        algo.stop()
        raise
    return algo


def _read(root: Path) -> Policies:
    return {name: ConvertedPolicy.read(x) for name, x in converted_policies(root).items()}


def _read_new(root: Path, config: AlgorithmConfig) -> Policies:
    """Of a league, it takes the modules that the config names."""
    source = loading.source_in(root)
    names = [name for name in source.folders if name in config.policies] or list(source.folders)
    if source.has_own_connectors:
        warnings.warn("The state of your own connectors is not carried over.", stacklevel=3)
    policies = {}
    for name in names:
        if isinstance(module := saved.module_in(source.folders[name]), torch.nn.Module):
            by_leaf = source.statistics(name, module)
            scaling = {key: getattr(source.settings, key) for key in ACTION_SETTINGS}
            rest = Converted(**scaling, statistics=by_leaf.pop(None, None))
            policies[name] = ConvertedPolicy(module, rest, by_leaf)
    if not policies:
        raise ValueError(f"{root} has no module with weights for {list(config.policies)}.")
    return policies


def _assigned(policies: Policies, config: AlgorithmConfig) -> Policies:
    """By their ids in the config."""
    wanted = list(config.policies)
    if len(policies) == len(wanted) == 1:
        return dict(zip(wanted, policies.values(), strict=True))
    if unknown := [name for name in policies if name not in wanted]:
        raise ValueError(
            f"The checkpoint has the policy {unknown[0]!r}, but the config has only {wanted}. List "
            "them all in `config.multi_agent(policies=..., policy_mapping_fn=...)`, or pass the "
            "folder of one policy."
        )
    if fresh := [name for name in wanted if name not in policies]:
        warnings.warn(f"The checkpoint lacks the policies {fresh}: they start anew.", stacklevel=3)
    return policies


def _add_specs(config: AlgorithmConfig, policies: Policies) -> None:
    if _ray.module_specs(config):
        return
    if missing := [name for name in config.policies if name not in policies]:
        raise ValueError(
            f"The checkpoint has no module for {missing}. Give the config a MultiRLModuleSpec "
            "with a spec for every policy."
        )
    specs = {
        name: RLModuleSpec(type(policy.module), model_config=_own_model_config(policy.module))
        for name, policy in policies.items()
    }
    config.rl_module(
        rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs)
        if config.is_multi_agent
        else specs[DEFAULT_MODULE_ID]
    )


def _own_model_config(module: RLModule) -> dict[str, Any]:
    given = arguments_of(module)["model_config"]
    if not isinstance(module, RecurrentModule):
        return given
    return {key: given[key] for key in module.options.names() if key in given}


def _add_settings(config: AlgorithmConfig, rests: list[Converted], policies: Policies) -> None:
    """The weights are right only with the filter and action scaling that they trained with."""
    filtered = {rest.statistics is not None for rest in rests}
    if len(filtered) > 1:
        raise ValueError(
            "Only some of these policies had an observation filter, and the new stack filters all "
            "or none. Resume them apart, by the folder of each."
        )
    if filtered == {True}:
        config.observation_filter = "MeanStdFilter"
    elif old_setting(config, "observation_filter") != "NoFilter" and not any(
        x.statistics for x in policies.values()
    ):
        raise ValueError(
            "These weights were trained without an observation filter, and would misread filtered "
            "observations. Remove `observation_filter` from the config."
        )
    for key in ACTION_SETTINGS:
        _keep(config, key, getattr(rests[0], key), getattr(Converted, key))
    if config.clip_rewards is None:
        config.clip_rewards = rests[0].clip_rewards


def _add_q_heads(config: AlgorithmConfig, policies: Policies) -> None:
    heads = [arguments_of(x.module)["model_config"].get(Q_HEADS) for x in policies.values()]
    if heads[0] is None:
        return
    if not record_of(config).has_q_heads:
        raise ValueError(
            f"These policies were trained by DQN, so {type(config).__name__} cannot train them on. "
            "Pass a DQNConfig."
        )
    for key in HEAD_SETTINGS:
        _keep(config, key, heads[0].get(key, getattr(QHeads, key)), getattr(QHeads, key))
    # The replay buffer starts empty, while the step count goes on.
    steps = max(policy.rest.env_steps for policy in policies.values())
    config.num_steps_sampled_before_learning_starts += steps


def _add_sac_heads(config: AlgorithmConfig, policies: Policies) -> None:
    module, rest, _ = next(iter(policies.values()))
    if (heads := arguments_of(module)["model_config"].get(SAC_HEADS)) is None:
        return
    if not record_of(config).has_q_critics:
        raise ValueError(
            f"These policies were trained by SAC, so {type(config).__name__} cannot train them on. "
            "Pass a SACConfig."
        )
    _keep(config, "twin_q", heads["twin_q"], True)
    config.num_steps_sampled_before_learning_starts += rest.env_steps


def _keep(config: AlgorithmConfig, key: str, trained_with: object, default: object) -> None:
    if all(_differ(getattr(config, key), value) for value in (trained_with, default)):
        warnings.warn(f"Keeping the checkpoint's `{key}={trained_with}`.", stacklevel=4)
    setattr(config, key, trained_with)


def _layout(space: Space) -> list[object]:
    """What the weights depend on: the order and size of the parts, but not their bounds."""
    return [
        (path, leaf.shape, np.ravel(getattr(leaf, "nvec", getattr(leaf, "n", []))).tolist())
        for path, leaf in leaves_by_path(space, sort=False).items()
    ]


def on_learners(algo: Algorithm, function: Callable[..., T], **arguments: object) -> list[T]:
    return [x.get() for x in algo.learner_group.foreach_learner(partial(function, **arguments))]


def runner_groups(algo: Algorithm) -> Iterator[EnvRunnerGroup]:
    return filter(None, (algo.env_runner_group, algo.eval_env_runner_group))


def on_runners(algo: Algorithm, function: Callable[[EnvRunner], object]) -> None:
    """It waits for each, where RLlib's own sync skips a runner that is still busy."""
    for group in runner_groups(algo):
        group.foreach_env_runner(function)


def add_statistics(algo: Algorithm, state: dict[str, Any]) -> None:
    """To the observation filters, wherever they are."""

    def add(runner: EnvRunner) -> None:
        for connector in filters_of(runner):
            connector.merge_states([state])

    on_runners(algo, add)
    # It merges, where there is no local runner.
    for connector in getattr(algo.env_to_module_connector, "connectors", ()):
        if isinstance(connector, RunningFilter):
            connector.merge_states([state])


def arguments_of(module: RLModule) -> dict[str, Any]:
    return module.unwrapped().get_ctor_args_and_kwargs()[1]


def _arguments(learner: Learner) -> dict[str, dict[str, Any]]:
    return {name: arguments_of(module) for name, module in learner.module.items()}


def _check_fit(algo: Algorithm, policies: Policies) -> None:
    built, weights = on_learners(algo, _arguments)[0], algo.learner_group.get_weights()
    for name, (module, _, _) in policies.items():
        both = built[name], arguments_of(module)
        is_now, was = (bool(x["model_config"].get("normalize_observations")) for x in both)
        if is_now != was and isinstance(module, RecurrentModule):
            raise ValueError(
                f"The policy {name!r} was trained with `normalize_observations={was}`, and would "
                "misread its observations otherwise. Give the spec the same, or remove the spec."
            )
        for key in ("observation_space", "action_space"):
            now, then = (getattr(a[key], "original_space", a[key]) for a in both)
            if _layout(now) != _layout(then):
                raise ValueError(
                    f"The policy {name!r} was trained on the {key} {then}, but the env has {now}. "
                    "Use the env and wrappers that it was trained with."
                )
        now, then = (
            {k: np.shape(x) for k, x in registered_part(w).items()}
            for w in (weights[name], module.get_state())
        )
        if odd := sorted(key for key in now | then if now.get(key) != then.get(key)):
            raise ValueError(
                f"The config's module for {name!r} does not fit the checkpoint: {odd[0]} is "
                f"{now.get(odd[0], 'missing')} in the module and {then.get(odd[0], 'missing')} in "
                "the checkpoint. Remove the spec from the config, to use the checkpoint's."
            )
        now, then = (with_defaults(a["model_config"]) for a in both)
        for key in MODEL_DEFAULTS:
            if key not in _HARMLESS and "initializer" not in key and _differ(now[key], then[key]):
                warnings.warn(
                    f"The policy {name!r} was trained with `{key}={then[key]!r}`, but the config's "
                    f"spec has {now[key]!r}, so the weights may act otherwise.",
                    stacklevel=3,
                )


def _differ(first: object, second: object) -> bool:
    try:
        np.testing.assert_equal(first, second)
    except AssertionError:
        return True
    return False


def load(algo: Algorithm, weights: dict[str, Any], rests: dict[str, Converted]) -> None:
    env_steps = max(rest.env_steps for rest in rests.values())
    algo.set_state(
        {
            "learner_group": {"learner": {"rl_module": weights}},
            "training_iteration": max(rest.iteration for rest in rests.values()),
        }
    )
    for name in on_learners(algo, load_progress, rests=rests)[0]:
        warnings.warn(
            f"The policy {name!r} had another kind of optimizer, so this one starts anew.",
            stacklevel=3,
        )
    on_learners(algo, _ray.advance_schedules, env_steps=env_steps)
    counted = algo.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0)
    earlier = MetricsLogger()  # The total takes only what runners report.
    earlier.log_value(
        NUM_ENV_STEPS_SAMPLED_LIFETIME,
        env_steps - counted,
        reduce="lifetime_sum",
        with_throughput=True,
    )
    algo.metrics.aggregate([earlier.reduce()], key=ENV_RUNNER_RESULTS)

    totals = {
        statistics_name(name if algo.config.is_multi_agent else None): rest.statistics
        for name, rest in rests.items()
        if rest.statistics is not None
    }
    connectors = {OldMeanStdFilter.__name__: state_holding(totals)} if totals else {}
    state = {
        "rl_module": weights,
        "env_to_module_connector": connectors,
        NUM_ENV_STEPS_SAMPLED_LIFETIME: env_steps,
    }
    on_runners(algo, lambda runner: runner.set_state(state))
    if algo.env_to_module_connector is not None:  # It merges, where there is no local runner.
        algo.env_to_module_connector.set_state(connectors)


def load_progress(learner: Learner, rests: dict[str, Converted]) -> list[str]:
    """Returns the modules whose optimizer state was of no use."""
    unused = []
    for name, rest in rests.items():
        module = learner.module[name].unwrapped()
        kept = {id(p): rest.optimizer.get(key) for key, p in module.named_parameters()}
        for _, optimizer in learner.get_optimizers_for_module(name) if rest.optimizer else ():
            needed = next((key for cls, key in _KEPT.items() if isinstance(optimizer, cls)), None)
            if not all(needed in own for own in rest.optimizer.values()):
                unused.append(name)
                continue
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            state = {
                i: {
                    k: torch.tensor(x, dtype=torch.float32 if k == "step" else None)
                    for k, x in own.items()
                }
                for i, parameter in enumerate(parameters)
                if (own := kept.get(id(parameter)))
            }
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        coefficients = getattr(learner, "curr_kl_coeffs_per_module", None)
        if coefficients is not None and rest.kl_coeff and learner.config.kl_coeff:
            coefficients[name].data.fill_(rest.kl_coeff)
    return unused
