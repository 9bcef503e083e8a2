"""What became of the arguments and methods of the old Tune."""

#: What Ray 1 passed to a function beside its config.
TRAINABLE_ARGUMENTS = frozenset({"reporter", "checkpoint_dir"})

_SYNCING = "Tune now writes straight to `storage_path`"
#: What Tune no longer takes, by the last part of the callee's name.
GONE_ARGUMENTS = {
    "run": {
        "global_checkpoint_period": "set the variable TUNE_GLOBAL_CHECKPOINT_S",
        "loggers": "pass logger callbacks as `callbacks`",
        "server_port": "Tune has no server now",
        "trial_executor": "Tune has no other executor now",
        "with_server": "Tune has no server now",
        **dict.fromkeys(("sync_on_checkpoint", "sync_to_cloud", "sync_to_driver"), _SYNCING),
        "upload_dir": _SYNCING,
    },
}
GONE_ARGUMENTS["run_experiments"] = GONE_ARGUMENTS["Experiment"] = GONE_ARGUMENTS["run"]
#: Methods that the result of `tune.run` no longer has.
GONE_METHODS = {
    "fetch_trial_dataframes": "read `trial_dataframes`",
    "get_best_logdir": "use `get_best_trial(...).path`",
    "get_trial_checkpoints_paths": "use `get_best_checkpoint(trial, metric, mode).path`",
}
