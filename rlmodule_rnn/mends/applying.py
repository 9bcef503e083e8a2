"""Puts the mends on a config."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.utils import force_list

from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.mends.evaluation import share_statistics
from rlmodule_rnn.mends.impala import MendedAPPOLearner, MendedIMPALALearner
from rlmodule_rnn.mends.ppo import MendedPPOLearner
from rlmodule_rnn.mends.runners import MendedEnvRunner, MendedMultiAgentEnvRunner

logger = logging.getLogger("rlmodule_rnn")

RUNNERS = (MendedEnvRunner, MendedMultiAgentEnvRunner)
#: APPO's is a kind of IMPALA's, and so comes first.
_LEARNERS = (MendedPPOLearner, MendedAPPOLearner, MendedIMPALALearner)
_DEFAULTS = AlgorithmConfig()


def mend(config: AlgorithmConfig, has_statistics: bool) -> None:
    """`has_statistics` says whether a connector in rollouts may gather any."""
    runner = config.env_runner_cls
    if runner is None or runner in RUNNERS or runner in (cls.__bases__[-1] for cls in RUNNERS):
        runner = MendedMultiAgentEnvRunner if config.is_multi_agent else MendedEnvRunner
    config.env_runners(env_runner_cls=_mended(runner, RUNNERS))
    if record_of(config).is_on_policy:
        mend_learner(config, _LEARNERS)

    if config.sample_timeout_s == _DEFAULTS.sample_timeout_s:
        config.sample_timeout_s = None  # A slower fragment would be dropped, every time.
    if config.evaluation_sample_timeout_s == _DEFAULTS.evaluation_sample_timeout_s:
        config.evaluation_sample_timeout_s = 180.0  # As on the old stack.
    if record_of(config).is_asynchronous and config.shuffle_batch_per_epoch:
        logger.warning("`shuffle_batch_per_epoch` is turned off: V-trace needs steps in order.")
        config.shuffle_batch_per_epoch = False
    hooks = force_list(config.callbacks_on_evaluate_start)
    if has_statistics and share_statistics not in hooks:
        config.callbacks_on_evaluate_start = [share_statistics, *hooks]


def mend_learner(config: AlgorithmConfig, choices: Sequence[type]) -> None:
    if (learner := _mended(config.learner_class, choices)) is not config.learner_class:
        config.learners(learner_class=learner)


def _mended(theirs: object, choices: Sequence[type]) -> object:
    """Ours goes between the user's class and RLlib's, so that their `super()` reaches it."""
    for ours in choices:
        stock = ours.__bases__[-1]
        if isinstance(theirs, type) and issubclass(theirs, stock):
            return ours if theirs is stock else mixed(ours, theirs, behind=True)
    return theirs
