"""Puts the fast env runner and learner on a config, or takes them off."""

from __future__ import annotations

from ray.rllib.algorithms import AlgorithmConfig

from rlmodule_rnn._ray import hooks
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.fast.fusing import Notices
from rlmodule_rnn.fast.learners import FastAPPOLearner, FastIMPALALearner, FastPPOLearner
from rlmodule_rnn.fast.runners import FastEnvRunner, FastMultiAgentEnvRunner

#: Each maps a mended class to its fast subclass.
_RUNNERS = {fast.__bases__[-1]: fast for fast in (FastEnvRunner, FastMultiAgentEnvRunner)}
LEARNERS = {
    fast.__bases__[-1]: fast for fast in (FastPPOLearner, FastAPPOLearner, FastIMPALALearner)
}


def switch_off(config: AlgorithmConfig) -> None:
    if config.env_runner_cls in _RUNNERS.values():
        config.env_runners(env_runner_cls=None)
    if hooks.chosen_learner(config) in LEARNERS.values():
        config.learners(learner_class=None)


def switch_on(config: AlgorithmConfig) -> None:
    """For a config that has been mended."""
    notices, evaluation = Notices(), config.evaluation_config
    if reason := hooks.misfit(config):
        return notices.gives_way("everything", reason)
    if config.output or (isinstance(evaluation, dict) and evaluation.get("output")):
        notices.gives_way("sampling", "`output` records the episodes")
    elif config.env_runner_cls not in _RUNNERS:
        notices.gives_way("sampling", "the config has an `env_runner_cls` of its own")
    else:
        config.env_runners(env_runner_cls=_RUNNERS[config.env_runner_cls])

    learner = config.learner_class
    if isinstance(learner, type) and learner in LEARNERS:
        config.learners(learner_class=LEARNERS[learner])
    elif record_of(config).is_on_policy:  # Others have no fast learner to miss.
        name = getattr(learner, "__name__", learner)
        notices.gives_way("learning", f"there is no fast form of the learner {name}")
