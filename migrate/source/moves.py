"""Names that Ray and NumPy have moved. The rewriter and `verify` share these tables."""

from __future__ import annotations

import re

# Applied in order, each to the result of the one before.
_RAY_MOVES = [
    (r"^ray\.rllib\.agents\.trainer\b", "ray.rllib.algorithms.algorithm"),
    (r"^ray\.rllib\.agents\.trainer_config\b", "ray.rllib.algorithms.algorithm_config"),
    (r"^ray\.rllib\.agents\.ppo\.(appo\w*)", r"ray.rllib.algorithms.appo.\1"),
    (r"^ray\.rllib\.agents\.ppo\.(APPO\w*)", r"ray.rllib.algorithms.appo.\1"),
    (r"^ray\.rllib\.agents\b", "ray.rllib.algorithms"),
    (r"\.get_(agent|trainer)_class\b", ".get_trainable_cls"),
    (
        r"^ray\.rllib\.algorithms\.registry\.get_trainable_cls",
        "ray.tune.registry.get_trainable_cls",
    ),
    (r"\.Impala(Trainer)?\b", ".IMPALA"),
    (r"\.(\w+)Trainer\b", r".\1"),
    (r"\.Trainer\b", ".Algorithm"),
    (r"\.(Partial)?TrainerConfig", r".\1AlgorithmConfig"),
    (r"^ray\.rllib\.algorithms\.(dqn\.)?(r2d2\.)*(R2D2(Config)?)\b", r"rlmodule_rnn.upgrade.\3"),
    (r"^ray\.rllib\.algorithms\.(pg\.)+(PG(Config)?)\b", r"rlmodule_rnn.upgrade.\2"),
    (r"^ray\.rllib\.utils\.(torch|tf)_ops\b", r"ray.rllib.utils.\1_utils"),
    (r"^ray\.rllib\.utils\.types\b", "ray.rllib.utils.typing"),
    (r"^ray\.rllib\.utils\.space_utils\b", "ray.rllib.utils.spaces.space_utils"),
    (r"^ray\.rllib\.utils\.deprecation\b", "ray._common.deprecation"),
    (r"^ray\.rllib\.utils\.explained_variance\b", "ray.rllib.utils.torch_utils"),
    (
        r"^ray\.rllib\.utils\.framework\.get_activation_fn",
        "ray.rllib.models.utils.get_activation_fn",
    ),
    (r"^ray\.rllib\.utils\.framework\.(Tensor\w*Type)", r"ray.rllib.utils.typing.\1"),
    (r"^ray\.rllib\.utils\.typing\.(Any|Callable|Dict|List|Optional|Tuple|Union)\b", r"typing.\1"),
    (
        r"^ray\.rllib\.models\.(tf\.\w+|torch\.\w+)\.(_?get_filter_config)",
        r"ray.rllib.models.utils.get_filter_config",
    ),
    (
        r"^ray\.rllib\.models\.model\.(restore_original_dimensions|flatten)",
        r"ray.rllib.models.modelv2.\1",
    ),
    (
        r"^ray\.rllib\.models\.(lstm|tf\.lstm_v1)\.add_time_dimension",
        "ray.rllib.policy.rnn_sequencing.add_time_dimension",
    ),
    (r"^ray\.rllib\.models\.extra_spaces\.Simplex", "ray.rllib.utils.spaces.simplex.Simplex"),
    (r"\.recurrent_(torch_model|tf_modelv2)\b", ".recurrent_net"),
    (r"\.Recurrent(TorchModel|TFModelV2)\b", ".RecurrentNetwork"),
    (r"^ray\.rllib\.models\.tf\.(fcnet|visionnet)_v2\b", r"ray.rllib.models.tf.\1"),
    (r"^ray\.rllib\.evaluation\.sample_batch\b", "ray.rllib.policy.sample_batch"),
    (r"^ray\.rllib\.policy\.(torch|tf)_policy\.(\w+Schedule)\b", r"ray.rllib.policy.\1_mixins.\2"),
    (
        r"^ray\.rllib\.env\.(atari_wrappers|pettingzoo_env|unity3d_env)\b",
        r"ray.rllib.env.wrappers.\1",
    ),
    (
        r"^ray\.rllib\.examples\.cartpole_lstm\.CartPoleStatelessEnv",
        "ray.rllib.examples.env.stateless_cartpole.StatelessCartPole",
    ),
    (
        r"^ray\.rllib\.examples\.custom_keras_rnn_model\.RepeatInitialEnv",
        "ray.rllib.examples.env.repeat_initial_obs_env.RepeatInitialObsEnv",
    ),
    (r"^ray\.rllib\.examples\.env\b", "ray.rllib.examples.envs.classes"),
    (
        r"(\.envs\.classes)\.(two_step_game|bandit_envs_\w+|pettingzoo_(chess|connect4))\b",
        r"\1.multi_agent.\2",
    ),
    (r"^ray\.rllib\.examples\.(models|policy)\b", r"ray.rllib.examples._old_api_stack.\1"),
    (r"\.make_multiagent\b", ".make_multi_agent"),
    (r"\.convert_to_non_torch_type\b", ".convert_to_numpy"),
    (r"^ray\.rllib\.utils\.torch_utils(\.convert_to_numpy)", r"ray.rllib.utils.numpy\1"),
    (r"^ray\.rllib\.execution\.common(\.\w+_(TIMER|TS|UPDATES))\b", r"ray.rllib.utils.metrics\1"),
    (r"^ray\.tune\.utils\.placement_groups\b", "ray.tune.execution.placement_groups"),
    (r"^ray\.tune\.trial\.Trial\b", "ray.tune.experiment.Trial"),
    (r"^ray\.tune\.suggest\b", "ray.tune.search"),
    (
        r"^ray\.(tune\.integration|air\.callbacks)\.(comet|mlflow|wandb)\b",
        r"ray.air.integrations.\2",
    ),
]

#: Removed from NumPy -> what to write. A bare name is a builtin; `.name` is still NumPy's.
NUMPY_REMOVALS = {
    "Inf": ".inf",
    "Infinity": ".inf",
    "NAN": ".nan",
    "NaN": ".nan",
    "PINF": ".inf",
    "alltrue": ".all",
    "bool8": ".bool_",
    "complex": "complex",
    "cumproduct": ".cumprod",
    "float": "float",
    "float_": ".float64",
    "infty": ".inf",
    "int": "int",
    "object": "object",
    "product": ".prod",
    "round_": ".round",
    "sometrue": ".any",
    "str": "str",
}


def moved_to(dotted: str) -> str:
    """Where today's Ray keeps a name that is gone from its old place, if it keeps it at all."""
    for pattern, replacement in _RAY_MOVES:
        dotted = re.sub(pattern, replacement, dotted)
    return dotted
