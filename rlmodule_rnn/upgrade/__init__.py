"""Brings an old-stack config to the new stack at run time. `migrate` writes these calls."""

from rlmodule_rnn.upgrade.config import upgrade_config
from rlmodule_rnn.upgrade.experiments import upgrade_experiments
from rlmodule_rnn.upgrade.r2d2 import R2D2, R2D2Config

__all__ = ["R2D2", "R2D2Config", "upgrade_config", "upgrade_experiments"]
