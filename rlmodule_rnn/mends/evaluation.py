"""Hands the observation filter's statistics to evaluation.

RLlib sends none to an evaluation runner in the main process, and sends remote ones those of the
iteration before. Algorithm checkpoints name this function by its path.
"""

from __future__ import annotations

from ray.rllib.algorithms import Algorithm
from ray.rllib.core import COMPONENT_ENV_TO_MODULE_CONNECTOR

from rlmodule_rnn.algorithms import record_of


def share_statistics(*, algorithm: Algorithm, **kwargs: object) -> None:
    """For `on_evaluate_start`."""
    config, training = algorithm.config, algorithm.env_runner_group
    evaluating = algorithm.eval_env_runner_group
    if not (training and evaluating and algorithm.evaluation_config.broadcast_env_runner_states):
        return
    if config.evaluation_parallel_to_training:
        return  # The statistics are changing, and RLlib has sent those that go with the weights.
    if not record_of(config).is_asynchronous:  # Those merge them as episodes come in.
        training.sync_env_runner_states(
            config=config,
            env_to_module=algorithm.env_to_module_connector,
            module_to_env=algorithm.module_to_env_connector,
        )
    if algorithm.env_runner is None:
        state = {COMPONENT_ENV_TO_MODULE_CONNECTOR: algorithm.env_to_module_connector.get_state()}
    else:
        state = algorithm.env_runner.get_state(components=[COMPONENT_ENV_TO_MODULE_CONNECTOR])
    evaluating.foreach_env_runner(lambda runner: runner.set_state(state))
