"""Runs code that was written for the old stack on the new one. `migrate` writes these imports."""

from rlmodule_rnn.upgrade.algorithms import (
    APPO,
    BC,
    CQL,
    DQN,
    IMPALA,
    MARWIL,
    PPO,
    SAC,
    Algorithm,
    upgrade_algorithm,
)
from rlmodule_rnn.upgrade.callbacks import DefaultCallbacks
from rlmodule_rnn.upgrade.config import upgrade_config
from rlmodule_rnn.upgrade.envs.tasks import TaskSettableEnv
from rlmodule_rnn.upgrade.experiments import upgrade_experiments, upgrade_run
from rlmodule_rnn.upgrade.handles.policy import Policy
from rlmodule_rnn.upgrade.old_names import old_config
from rlmodule_rnn.upgrade.policy_gradient import PG, PGConfig
from rlmodule_rnn.upgrade.r2d2 import R2D2, R2D2Config
from rlmodule_rnn.upgrade.results import collect_episodes, collect_metrics, summarize_episodes
from rlmodule_rnn.upgrade.scripted import RandomPolicy

__all__ = [
    "APPO",
    "BC",
    "CQL",
    "DQN",
    "IMPALA",
    "MARWIL",
    "PG",
    "PPO",
    "R2D2",
    "SAC",
    "Algorithm",
    "DefaultCallbacks",
    "PGConfig",
    "Policy",
    "R2D2Config",
    "RandomPolicy",
    "TaskSettableEnv",
    "collect_episodes",
    "collect_metrics",
    "old_config",
    "summarize_episodes",
    "upgrade_algorithm",
    "upgrade_config",
    "upgrade_experiments",
    "upgrade_run",
]
