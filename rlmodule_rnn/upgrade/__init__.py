"""Brings an old-stack config to the new stack at run time. `migrate` writes these calls."""

from rlmodule_rnn.upgrade.config import upgrade_config
from rlmodule_rnn.upgrade.experiments import upgrade_experiments

__all__ = ["upgrade_config", "upgrade_experiments"]
