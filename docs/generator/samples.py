"""Old names that stand for the codemod's regular expressions. A test holds that each has one."""

from rlmodule_rnn._old_stack.results import LEARNER_STATS

RESULTS = (
    """
episode_reward_mean episode_reward_min episode_reward_max episode_len_mean
sampler_results/episode_reward_mean evaluation/episode_reward_mean policy_reward_mean/ID
episodes_this_iter episodes_total timesteps_total num_env_steps_sampled info/num_steps_sampled
timesteps_this_iter
""".split()
    + [f"info/learner/ID/learner_stats/{name}" for name in sorted(LEARNER_STATS)]
)

RESULTS_GONE = """
custom_metrics hist_stats episode_media sampler_perf policy_reward_min policy_reward_max info
counters agent_timesteps_total num_agent_steps_sampled num_agent_steps_trained
num_env_steps_trained timesteps_since_restore num_healthy_workers
""".split()

#: Under `ray.`
IMPORTS = """
rllib.agents.trainer.Trainer rllib.agents.trainer_config.TrainerConfig rllib.agents.ppo.PPOTrainer
rllib.agents.ppo.APPOTrainer rllib.agents.ppo.appo.APPOTrainer rllib.agents.impala.ImpalaTrainer
rllib.agents.callbacks.DefaultCallbacks rllib.agents.registry.get_trainer_class
rllib.env.atari_wrappers.wrap_deepmind rllib.evaluation.sample_batch.SampleBatch
rllib.examples.cartpole_lstm.CartPoleStatelessEnv
rllib.examples.custom_keras_rnn_model.RepeatInitialEnv rllib.examples.env.random_env.RandomEnv
rllib.models.extra_spaces.Simplex rllib.models.lstm.add_time_dimension
rllib.models.model.restore_original_dimensions rllib.models.tf.fcnet_v2.FullyConnectedNetwork
rllib.models.tf.visionnet_v1._get_filter_config
rllib.models.torch.recurrent_torch_model.RecurrentTorchModel
rllib.policy.torch_policy.LearningRateSchedule rllib.utils.deprecation.Deprecated
rllib.utils.explained_variance.explained_variance rllib.utils.framework.get_activation_fn
rllib.utils.framework.TensorType rllib.utils.space_utils.flatten_space
rllib.utils.torch_ops.FLOAT_MIN rllib.utils.types.ModelConfigDict rllib.utils.typing.Dict
rllib.agents.dqn.R2D2Trainer tune.suggest.ConcurrencyLimiter rllib.agents.pg.PGTrainer
rllib.examples.env.two_step_game.TwoStepGame rllib.examples.policy.random_policy.RandomPolicy
rllib.env.multi_agent_env.make_multiagent rllib.utils.torch_ops.convert_to_non_torch_type
rllib.execution.common.SAMPLE_TIMER tune.utils.placement_groups.PlacementGroupFactory
tune.trial.Trial tune.integration.wandb.WandbLoggerCallback
""".split()
