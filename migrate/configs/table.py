"""What is known of RLlib's settings, algorithms and results."""

from __future__ import annotations

import re
from functools import cache

from rlmodule_rnn._old_stack.results import (
    is_gone_result,
    is_old_result,
    is_reported_by_adapter,
    new_result_key,
)
from rlmodule_rnn._old_stack.table import (
    ADAPTED,
    NEED_CONFIGURE,
    OBSOLETE,
    OLD_KEYS,
    RENAMED,
    RENAMED_METHODS,
    SCHEDULES,
    SWITCHES,
    TABLE,
    TRAIN_PORTS,
    TRANSLATED,
    UNSUPPORTED,
)

#: What the codemod reads here of the table that it shares with the library.
__all__ = [
    "ADAPTED",
    "NEED_CONFIGURE",
    "OBSOLETE",
    "RENAMED",
    "RENAMED_METHODS",
    "SCHEDULES",
    "TRAIN_PORTS",
    "TRANSLATED",
    "is_gone_result",
    "is_old_result",
    "is_reported_by_adapter",
    "new_result_key",
]

#: The algorithms that put Q heads on a model.
Q_LEARNING = frozenset({"DQN", "R2D2"})
SHARED_BY_MODULES = frozenset(TABLE["shared_by_modules"])
DISCOUNTS_PER_MODULE: dict[str, list[str]] = TABLE["discounts_per_module"]
HOOKS_NEVER_CALLED: dict[str, str] = TABLE["hooks_never_called"]
EXAMPLE_ENVS = tuple(TABLE["example_envs"])
#: Set on the config, from where the old stack copied them into the `model` dict.
MODEL_SWITCHES = ("_disable_preprocessor_api", "_disable_action_flattening")
#: A config that has one of these was written for the new one.
NEW_KEYS = frozenset(
    "rl_module_spec _rl_module_spec model_config model_config_dict env_to_module_connector "
    "module_to_env_connector learner_connector learner_class train_batch_size_per_learner".split()
)
#: Names that other libraries use too, so that they prove nothing about a dict.
COMMON_WORDS = frozenset(
    "buffer_size eager horizon learning_starts model monitor num_gpus num_workers use_pytorch "
    "prioritized_replay prioritized_replay_alpha prioritized_replay_beta prioritized_replay_eps "
    "logger_config policy_model sample_batch_size lr_schedule record_env".split()
)

#: The builder method that takes each setting. Any other setting stays in the call that has it.
HOMES = {
    setting: method
    for method, settings in {
        "env_runners": "num_env_runners num_envs_per_env_runner num_cpus_per_env_runner "
        "num_gpus_per_env_runner custom_resources_per_env_runner rollout_fragment_length "
        "validate_env_runners_after_construction update_worker_filter_stats explore "
        "max_requests_in_flight_per_env_runner",
        "learners": "num_learners num_cpus_per_learner num_gpus_per_learner local_gpu_idx",
        "resources": "num_cpus_for_main_process",
        "training": "minibatch_size num_epochs shuffle_batch_per_epoch lr entropy_coeff "
        "num_steps_sampled_before_learning_starts",
        "evaluation": "evaluation_duration evaluation_num_env_runners",
        "multi_agent": "policies",
        "reporting": "metrics_episode_collection_timeout_s metrics_num_episodes_for_smoothing "
        "min_time_s_per_iteration min_sample_timesteps_per_iteration "
        "min_train_timesteps_per_iteration",
        "fault_tolerance": "ignore_env_runner_failures restart_failed_env_runners "
        "max_num_env_runner_restarts delay_between_env_runner_restarts_s "
        "num_consecutive_env_runner_failures_tolerance env_runner_health_probe_timeout_s "
        "env_runner_restore_timeout_s restart_failed_sub_environments",
    }.items()
    for setting in settings.split()
}
#: No builder method takes these any more, whatever their value.
REJECTED_KEYWORDS = frozenset(
    "after_train_step env_task_fn horizon input_evaluation logger_config logger_creator "
    "max_requests_in_flight_per_aggregator_worker no_done_at_end num_aggregation_workers "
    "record_env replay_mode "
    "soft_horizon target_update_frequency vtrace_drop_last_ts".split()
)
#: Each builder method, with the settings that it takes by position.
BUILDER_METHODS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        "checkpointing debugging env_runners evaluation experimental exploration fault_tolerance "
        "learners multi_agent offline_data python_environment reporting resources rl_module "
        "rollouts training".split(),
        (),
    ),
    "api_stack": ("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"),
    "callbacks": ("callbacks",),
    "environment": ("env",),
    "framework": ("framework",),
}
#: Usual settings whose names did not change. They tell an RLlib config from other mappings.
UNCHANGED = frozenset(
    "action_space batch_mode broadcast_interval callbacks clip_actions clip_param clip_rewards "
    "compress_observations create_env_on_driver disable_env_checking double_q dueling "
    "entropy_coeff env env_config evaluation_config evaluation_duration_unit evaluation_interval "
    "evaluation_parallel_to_training framework gamma grad_clip hiddens kl_coeff kl_target lambda "
    "lambda_ log_level log_sys_usage lr n_step noisy normalize_actions num_atoms "
    "observation_filter observation_space output policies_to_train policy_mapping_fn "
    "preprocessor_pref remote_worker_envs replay_buffer_config seed target_network_update_freq "
    "tau use_critic use_kl_loss vf_clip_param vf_loss_coeff".split()
)
KNOWN = OLD_KEYS | UNCHANGED | SWITCHES | HOMES.keys() | UNSUPPORTED.keys()

_SYNCING = "Tune now writes straight to `storage_path`"
#: What Tune no longer takes, by the last part of the callee's name.
GONE_ARGUMENTS = {
    "run": {
        "global_checkpoint_period": "set the variable TUNE_GLOBAL_CHECKPOINT_S",
        "loggers": "pass logger callbacks as `callbacks`",
        "server_port": "Tune has no server now",
        "trial_executor": "Tune has no other executor now",
        "with_server": "Tune has no server now",
        **dict.fromkeys(("sync_on_checkpoint", "sync_to_cloud", "sync_to_driver"), _SYNCING),
        "upload_dir": _SYNCING,
    },
}
GONE_ARGUMENTS["run_experiments"] = GONE_ARGUMENTS["Experiment"] = GONE_ARGUMENTS["run"]
#: Methods that the result of `tune.run` no longer has.
GONE_METHODS = {
    "fetch_trial_dataframes": "read `trial_dataframes`",
    "get_best_logdir": "use `get_best_trial(...).path`",
    "get_trial_checkpoints_paths": "use `get_best_checkpoint(trial, metric, mode).path`",
}

#: The package of each algorithm that Ray still has.
ALGORITHMS = {name: name.lower() for name in "PPO APPO IMPALA DQN SAC BC MARWIL CQL".split()}
#: The module of each algorithm that a config can be brought to.
MODULES = {name: f"ray.rllib.algorithms.{package}" for name, package in ALGORITHMS.items()}
MODULES |= dict.fromkeys(("PG", "R2D2"), "rlmodule_rnn.upgrade")
#: The others, and the nearest one that is left.
REMOVED_ALGORITHMS = {
    old: new
    for new, olds in {
        "PPO": "A2C DDPPO MAML MBMPO ES ARS QMIX MADDPG ALPHAZERO LEELACHESSZERO "
        "BANDITLINUCB BANDITLINTS RANDOMAGENT",
        "APPO": "A3C ALPHASTAR",
        "DQN": "APEX APEXDQN SIMPLEQ SLATEQ",
        "SAC": "DDPG TD3 APEXDDPG RNNSAC",
        "MARWIL": "CRR DT",
        "DreamerV3": "DREAMER",
    }.items()
    for old in olds.split()
}
_SAC_SPEC = "`rlmodule_rnn.recurrent_sac_spec` for memory or masks"


@cache
def algorithm_named(name: str) -> str | None:
    """The algorithm behind "PPO", "contrib/MADDPG", `ImpalaTrainer` or `APPOConfig`."""
    short = re.sub(r"^contrib/|(Trainer|Agent|Config)$|_", "", name).upper()
    short = "RANDOMAGENT" if short == "RANDOM" else short
    return short if short in MODULES or short in REMOVED_ALGORITHMS else None


def removal_message(algorithm: str) -> str:
    nearest = REMOVED_ALGORITHMS[algorithm]
    return f"{algorithm} is gone; the nearest is {nearest}" + f", with {_SAC_SPEC}" * (
        nearest == "SAC"
    )


def no_ports_message(algorithm: str) -> str:
    return f"{algorithm} cannot train a ported class" + f"; use {_SAC_SPEC}" * (algorithm == "SAC")
