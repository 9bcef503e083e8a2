"""Configs, training scripts and their results."""

from migrate.codes.rules import Level, rule

CONFIG = rule(
    "M010",
    Level.REWRITE,
    "move a config to the new stack",
    "Settings get their new names and builder methods, `model` becomes an `RLModuleSpec`, and "
    "`configure` or `upgrade_config` is called where RLlib is given the config.",
)
RESULT_KEYS = rule(
    "M011",
    Level.REWRITE,
    "result keys",
    "`episode_reward_mean`, `timesteps_total` and the like get their new paths in stop conditions, "
    "in Tune's metrics and in subscripts.",
)
TUNE_ARGUMENTS = rule(
    "M012",
    Level.REWRITE,
    "Tune's arguments and paths",
    "`local_dir` becomes `storage_path`, `ray.train.RunConfig` becomes Tune's, and the path in "
    "`algo.save(path)` is made absolute.",
)
AGENTS = rule(
    "M013",
    Level.REWRITE,
    "list a multi-agent env's agents and spaces",
    "The constructor of a `MultiAgentEnv` with `_agent_ids` or with one space for all agents also "
    "sets `possible_agents`, `observation_spaces` and `action_spaces`.",
)

IGNORED_SETTING = rule(
    "M501",
    Level.MANUAL,
    "setting has no effect",
    "The new stack has nothing like it, so training would go on without it.",
    "Do what the message says, then remove the setting.",
    silent=True,
)
OLD_RESULT_KEY = rule(
    "M502",
    Level.MANUAL,
    "old result key",
    "The new stack does not report this key: a stop condition on it never fires, and `get` "
    "returns its default.",
    "Use the path in the message. Log values of your own in a callback, with "
    '`metrics_logger.log_value(key, value)`, and read them as `result["env_runners"][key]`.',
    silent=True,
)
HOOK_NEVER_CALLED = rule(
    "M503",
    Level.MANUAL,
    "callback is never called",
    "The new stack has no such hook.",
    "Move the code to the place that the message names.",
    silent=True,
)
OLD_CHECKPOINT = rule(
    "M504",
    Level.MANUAL,
    "may restore an old checkpoint",
    "Restoring an old-stack checkpoint fails, or seems to succeed and leaves the weights random.",
    "Convert it with `migrate checkpoint OLD NEW`, then use `rlmodule_rnn.resume(config, NEW)` to "
    "train or `rlmodule_rnn.Agent.from_checkpoint(NEW)` to act. If this line only ever gets new "
    "checkpoints, accept the finding.",
    silent=True,
)
UNTRACED_CONFIG = rule(
    "M505",
    Level.MANUAL,
    "config is not upgraded",
    "It has settings of the old stack, and migrate did not find where RLlib is given it.",
    'There, pass `upgrade_config(config, "PPO")` from `rlmodule_rnn.upgrade`, naming your '
    "algorithm. In place of `rllib train -f FILE`, load the file and call "
    "`tune.run_experiments(upgrade_experiments(experiments))`.",
    silent=True,
)
CUSTOM_POLICY = rule(
    "M506",
    Level.MANUAL,
    "custom Policy or training loop",
    "The new stack runs no Policy, so the algorithm would train without this code.",
    "Put the loss in a Learner's `compute_loss_for_module`, postprocessing in a learner connector, "
    "fixed behaviour in an RLModule, and the loop in `training_step`.",
    silent=True,
)
REMOVED_ALGORITHM = rule(
    "M510",
    Level.MANUAL,
    "algorithm was removed",
    "Ray no longer has it, so its config is left as it is.",
    "Change to the algorithm in the message, then run migrate again.",
)
REJECTED_ARGUMENT = rule(
    "M511",
    Level.MANUAL,
    "argument is no longer taken",
    "The installed Ray raises an error on it, or does without it. What is learned is not affected.",
    "Do what the message says, then remove the argument.",
)
CALLBACK_SIGNATURE = rule(
    "M512",
    Level.MANUAL,
    "callback has the old interface",
    "Hooks no longer get `worker`, `base_env` or `policies`, and an episode has other members.",
    "Write `def on_episode_end(self, *, episode, env_runner, metrics_logger, env, **kwargs)`. Use "
    "`episode.custom_data` for `user_data`, `metrics_logger.log_value` for `custom_metrics` and "
    "`hist_data`, and `episode.get_infos(-1)` for `last_info_for()`.",
)
COMPUTE_ACTION = rule(
    "M513",
    Level.MANUAL,
    "acts through the algorithm",
    "`compute_single_action` and `compute_actions` raise an error on the new stack.",
    "Make `agent = rlmodule_rnn.Agent(algo)`, call `agent.act(obs)` for each step, with "
    "`explore=True` to sample, and `agent.reset()` between episodes. It carries the state itself.",
)
POLICY_ACCESS = rule(
    "M514",
    Level.MANUAL,
    "reaches for a Policy or a worker",
    "An algorithm on the new stack has modules and env runners in their place.",
    "Use `algo.get_module(id)` for `get_policy(id).model`, `algo.env_runner_group` for `workers`, "
    "`algo.set_state` for `set_weights`, and `rlmodule_rnn.Agent(algo).export_onnx(path)` for "
    "`export_policy_model`.",
)
UNLISTED_AGENTS = rule(
    "M515",
    Level.MANUAL,
    "agents are not declared",
    "The new stack needs a `MultiAgentEnv` to list its agents and the spaces of each, and its "
    "config to name a policy.",
    "In `__init__`, set `self.agents` and `self.possible_agents` to a list of ids, and "
    "`self.observation_spaces` and `self.action_spaces` to dicts by id. For one shared policy, use "
    '`multi_agent(policies={"shared"}, policy_mapping_fn=lambda *args, **kwargs: "shared")`.',
)
WIDE_OBSERVATION = rule(
    "M516",
    Level.MANUAL,
    "env's own check fails on float64",
    "gymnasium's `Box` holds float32 unless told otherwise, and unlike gym's early ones it does "
    "not contain a float64 array.",
    "Give the array `dtype=np.float32`.",
)
RUN_TIME_CONFIG = rule(
    "M520",
    Level.NOTE,
    "config is built at run time",
    "migrate could not check all of its settings. `upgrade_config` translates them when the script "
    "runs, and raises an error for one that has no equivalent.",
    "Run the script once for each config that it loads.",
)
SUMMED_RETURNS = rule(
    "M521",
    Level.NOTE,
    "a module's return is a sum",
    "`policy_reward_mean` was the return of one agent. Its successor adds up the returns of all "
    "agents that share the module.",
    "Where agents share a module, multiply thresholds by their number, or read "
    "`env_runners/agent_episode_returns_mean`.",
)
