"""What BC and MARWIL need around a module with memory or masks."""

from rlmodule_rnn.offline.reading import RecurrentPreLearner, WholeEpisodes

#: Released checkpoints name them here.
__all__ = ["RecurrentPreLearner", "WholeEpisodes"]
