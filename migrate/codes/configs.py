"""Configs, training scripts and their results."""

from migrate.codes.rules import manual, note

IGNORED_SETTING = manual(
    "M501",
    "setting has no effect",
    "The new stack has nothing like it, so training would go on without it.",
    "Do what the message says, then remove the setting.",
    silent=True,
    example="""
    - algo = PPO({"num_workers": 1, "use_gae": False})
    + algo = PPO({"num_workers": 1, "lambda": 1.0})
    """,
)
OLD_RESULT_KEY = manual(
    "M502",
    "old result key",
    "The new stack does not report this key: a stop condition on it never fires, and `get` "
    "returns its default.",
    "Use the path in the message. Log values of your own in a callback, with "
    '`metrics_logger.log_value(key, value)`, and read them as `result["env_runners"][key]`.',
    silent=True,
    example="""
    - tune.run("PPO", metric="sampler_perf/mean_env_wait_ms", mode="min")
    + tune.run("PPO", metric="env_runners/env_step_timer", mode="min")
    """,
)
HOOK_NEVER_CALLED = manual(
    "M503",
    "callback is never called",
    "The new stack has no such hook. Upgraded algorithms call `on_postprocess_trajectory` and "
    "`on_learn_on_batch` only under PPO, APPO, IMPALA and PG.",
    "Move the code to the place that the message names.",
    silent=True,
    example="""
    - class Bonus(DefaultCallbacks):
    -     def on_learn_on_batch(self, *, train_batch, result, **kwargs):
    -         result["best_reward"] = train_batch["rewards"].max()
    -
    - config = DQNConfig().rollouts(num_rollout_workers=1).callbacks(Bonus)
    + from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
    +
    + class Reporting(DQNTorchLearner):
    +     def compute_loss_for_module(self, *, module_id, batch, **kwargs):
    +         best = batch["rewards"].max().item()
    +         self.metrics.log_value((module_id, "best_reward"), best, reduce="max")
    +         return super().compute_loss_for_module(
    +             module_id=module_id, batch=batch, **kwargs
    +         )
    +
    + config = DQNConfig().learners(learner_class=Reporting)
    """,
)
OLD_CHECKPOINT = manual(
    "M504",
    "may restore an old checkpoint",
    "Tune cannot resume an experiment of the old stack. RLlib's own algorithms fail on an old "
    "checkpoint, or seem to succeed and leave the weights random.",
    "Pass a trial's checkpoint as `restore=` to an algorithm of `rlmodule_rnn.upgrade`. Or convert "
    "it with `migrate checkpoint OLD NEW`, then use `rlmodule_rnn.resume(config, NEW)` to train or "
    "`rlmodule_rnn.Agent.from_checkpoint(NEW)` to act. If this line only ever gets new "
    "checkpoints, mark it `# migrate: ignore[M504]`.",
    silent=True,
    example="""
    - tune.run("PPO", config={"num_workers": 1}, name="old", resume=True)
    + tune.run("PPO", config={"num_workers": 1}, restore="old/trial/checkpoint_000009")
    """,
)
UNTRACED_CONFIG = manual(
    "M505",
    "config is not upgraded",
    "It has settings of the old stack, and migrate did not find where RLlib is given it.",
    'There, pass `upgrade_config(config, "PPO")` from `rlmodule_rnn.upgrade`, naming your '
    "algorithm. In place of `rllib train -f FILE`, load the file and call "
    "`tune.run_experiments(upgrade_experiments(experiments))`. If nothing uses it, delete it.",
    silent=True,
    example="""
      SETTINGS = {"sgd_minibatch_size": 32, "num_sgd_iter": 4}
    - launcher.start(PPO, SETTINGS)
    + launcher.start(PPO, upgrade_config(SETTINGS, "PPO"))
    """,
)
CUSTOM_POLICY = manual(
    "M506",
    "custom Policy or training loop",
    "A subclass of the torch policy of PPO, APPO, IMPALA or PG keeps its loss, post-processing, "
    "statistics and optimizer. Nothing calls any other Policy that learns, the other methods of "
    "those, or an old training loop, so training would go on without this code.",
    "Move it into a method that is called, or into a Learner's `compute_loss_for_module` or a "
    "learner connector. Write a loop anew in `training_step`, with `self.learner_group`.",
    silent=True,
    example="""
      class Halved(PPOTorchPolicy):
    -     def compute_gradients(self, batch):
    -         gradients, info = super().compute_gradients(batch)
    -         return [0.5 * gradient for gradient in gradients], info
    +     def loss(self, model, dist_class, train_batch):
    +         return 0.5 * super().loss(model, dist_class, train_batch)

      algo = PPO({"multiagent": {"policies": {"main": (Halved, None, None, {})}}})
    """,
    recipe="custom-loss",
)
REMOVED_ALGORITHM = manual(
    "M510",
    "algorithm was removed",
    "Ray no longer has it, so its config is left as it is.",
    "Change to the algorithm in the message, then run migrate again.",
    example="""
    - tune.run("A2C", config={"num_workers": 1})
    + tune.run("PPO", config={"num_workers": 1})
    """,
)
REJECTED_ARGUMENT = manual(
    "M511",
    "argument or method is no longer taken",
    "The installed Ray raises an error on it, or does without it. What is learned is not affected.",
    "Do what the message says in its place.",
    example="""
    - tune.run("PPO", upload_dir="s3://runs")
    + tune.run("PPO", storage_path="s3://runs")
    """,
)
CALLBACK_SIGNATURE = manual(
    "M512",
    "callback needs what it does not get",
    "An episode no longer builds batches. And under RLlib's own algorithms, hooks get no `worker`, "
    "`base_env` or `policies`, and an episode has none of its old members.",
    "Read the steps with `episode.get_rewards()` and its relatives, and edit them in a connector. "
    "docs/reference/callbacks.md has the new name of each member.",
    example="""
      class Steps(DefaultCallbacks):
          def on_episode_end(self, *, worker, episode, **kwargs):
    -         episode.custom_metrics["steps"] = episode.batch_builder.count
    +         episode.custom_metrics["steps"] = episode.length
    """,
)
COMPUTE_ACTION = manual(
    "M513",
    "acts through the algorithm",
    "This file has a config that is not upgraded, so it keeps RLlib's own algorithms. On those, "
    "`compute_single_action` and `compute_actions` raise an error.",
    "Make `agent = rlmodule_rnn.Agent(algo)`, call `agent.act(obs)` for each step, with "
    "`explore=True` to sample, and `agent.reset()` between episodes. It carries the state itself.",
    example="""
      algo = PPOConfig().training(train_batch_size_per_learner=500).build_algo()
    - action, state, _ = algo.compute_single_action(obs, state, explore=False)
    + agent = Agent(algo)
    + action = agent.act(obs)
    """,
)
POLICY_ACCESS = manual(
    "M514",
    "reaches for a Policy or a worker",
    "The policies of an upgraded algorithm act and hold weights, and its Learner does the rest. "
    "RLlib's own algorithms have no policies or workers at all.",
    "Reach losses and optimizers through `algo.learner_group`. On RLlib's own algorithms, use "
    "`algo.get_module(id)` for `get_policy(id).model`, `algo.env_runner_group` for `workers` and "
    "`algo.set_state` for `set_weights`.",
    example="""
    - algo = PPO({"env": "CartPole-v1"})
    - algo.get_policy().cur_lr = 1e-4
    + algo = PPO({"env": "CartPole-v1", "lr_schedule": [[0, 1e-3], [50_000, 1e-4]]})
    """,
)
UNLISTED_AGENTS = manual(
    "M515",
    "agents are not declared",
    "RLlib's own algorithms need a `MultiAgentEnv` to list its agents and the spaces of each, and "
    "its config to name a policy.",
    "In `__init__`, set `self.agents` and `self.possible_agents` to a list of ids, and "
    "`self.observation_spaces` and `self.action_spaces` to dicts by id. For one shared policy, use "
    '`multi_agent(policies={"shared"}, policy_mapping_fn=lambda *args, **kwargs: "shared")`.',
    example="""
      class Duel(MultiAgentEnv):
          def __init__(self, config=None):
              super().__init__()
    -         self.players = ["left", "right"]
    +         self.agents = self.possible_agents = ["left", "right"]
    +         self.observation_spaces = dict.fromkeys(self.agents, Box(-1, 1, (4,)))
    +         self.action_spaces = dict.fromkeys(self.agents, Discrete(2))
    """,
)
WIDE_OBSERVATION = manual(
    "M516",
    "env's own check fails on float64",
    "gymnasium's `Box` holds float32 unless told otherwise, and unlike gym's early ones it does "
    "not contain a float64 array.",
    "Give the array `dtype=np.float32`.",
    example="""
      class Walk(gym.Env):
          def observe(self):
    -         obs = np.zeros(4)
    +         obs = np.zeros(4, dtype=np.float32)
              assert obs in self.observation_space
              return obs
    """,
)
RUN_TIME_CONFIG = note(
    "M520",
    "config is built at run time",
    "migrate could not check all of its settings. `upgrade_config` translates them when the script "
    "runs, and raises an error for one that has no equivalent.",
    "Run the script once for each config that it loads.",
    example="""
    - config = PPOConfig().rollouts(num_rollout_workers=2)
    - algo = config.update_from_dict(json.loads(sys.argv[1])).build()
    + config = PPOConfig().env_runners(num_env_runners=2)
    + algo = upgrade_config(config.update_from_dict(json.loads(sys.argv[1]))).build_algo()
    """,
)
SUMMED_RETURNS = note(
    "M521",
    "a module's return is a sum",
    "`policy_reward_mean` was the return of one agent. Its successor adds up the returns of all "
    "agents that share the module.",
    "Where agents share a module, multiply thresholds by their number, or read "
    "`env_runners/agent_episode_returns_mean`.",
    example="""
      algo = PPO({"multiagent": {"policy_mapping_fn": lambda agent: "team"}})
    - score = algo.train()["env_runners"]["module_episode_returns_mean"]["team"]
    + score = algo.train()["env_runners"]["agent_episode_returns_mean"]["left"]
    """,
)
R2D2_AS_DQN = note(
    "M522",
    "R2D2 runs as DQN",
    "R2D2 has left RLlib. `rlmodule_rnn.upgrade.R2D2` is RLlib's DQN on sequences, with R2D2's "
    "defaults and burn-in. It does not rescale targets (`use_h_function`), and a sequence starts "
    "from its stored state whatever `zero_init_states` says.",
    "If returns reach the hundreds, scale the rewards down. Set both settings to False to accept "
    "the change.",
    example="""
    - tune.run("R2D2", config={"model": {"use_lstm": True}})
    + config = {"model": {"use_lstm": True}, "use_h_function": False, "zero_init_states": False}
    + tune.run("R2D2", config=upgrade_config(config, "R2D2"))
    """,
)
NEVER_READ = note(
    "M523",
    "setting was never read",
    "This algorithm ignored it on the old stack too, so `upgrade_config` drops it.",
    "Remove it. To have what it asks for would change how the model trains.",
    example="""
    - algo = PPO({"num_workers": 1, "optimizer": {"weight_decay": 0.01}})
    + algo = PPO({"num_workers": 1})
    """,
)
