"""Records what a legacy class does on the real old stack. Nothing here uses rlmodule_rnn."""
