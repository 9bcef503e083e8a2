"""The loggers that an algorithm had outside Tune, on the callbacks that Tune has now."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar

from ray.rllib.algorithms import AlgorithmConfig
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback

from rlmodule_rnn.upgrade.versions import setting

DEFAULT_RESULTS_DIR = os.path.expanduser(os.environ.get("TUNE_RESULT_DIR") or "~/ray_results")


class Logger:
    def __init__(self, config: Mapping[str, Any], logdir: str, trial: object = None) -> None:
        self.config, self.logdir, self.trial = config, logdir, trial
        self._init()

    def _init(self) -> None:
        pass

    def on_result(self, result: dict[str, Any]) -> None:
        raise NotImplementedError

    def update_config(self, config: Mapping[str, Any]) -> None:
        pass

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass


class NoopLogger(Logger):
    def on_result(self, result: dict[str, Any]) -> None:
        pass


class _AsTrial(Logger):
    """Shows itself to one of Tune's callbacks as the trial to log."""

    callback: ClassVar[Any]
    checkpoint = None
    evaluated_params: ClassVar[dict[str, Any]] = {}

    def _init(self) -> None:
        self.local_path, self._callback = self.logdir, self.callback()
        self.init_local_path()
        self._callback.log_trial_start(self)

    def init_local_path(self) -> None:
        os.makedirs(self.logdir, exist_ok=True)

    def on_result(self, result: dict[str, Any]) -> None:
        self._callback.log_trial_result(result.get("training_iteration"), self, result)

    def close(self) -> None:
        self._callback.log_trial_end(self)


class JsonLogger(_AsTrial):
    callback = JsonLoggerCallback


class CSVLogger(_AsTrial):
    callback = CSVLoggerCallback


class TBXLogger(_AsTrial):
    callback = TBXLoggerCallback


DEFAULT_LOGGERS = (JsonLogger, CSVLogger, TBXLogger)


class UnifiedLogger(Logger):
    def __init__(
        self,
        config: Mapping[str, Any],
        logdir: str,
        trial: object = None,
        loggers: Sequence[type] | None = None,
    ) -> None:
        super().__init__(config, logdir, trial)
        self._loggers = [cls(config, logdir, trial) for cls in loggers or DEFAULT_LOGGERS]

    def on_result(self, result: dict[str, Any]) -> None:
        for logger in self._loggers:
            logger.on_result(result)

    def close(self) -> None:
        for logger in self._loggers:
            logger.close()


def logger_for(config: AlgorithmConfig, title: str, creator: Callable[..., Logger] | None) -> Any:
    """From `logger_creator`, or `logger_config`, or else the one that every algorithm had."""
    if creator := creator or setting(config, "logger_creator"):
        return creator(config.to_dict())
    options: Mapping[str, Any] = setting(config, "logger_config") or {}
    if not (folder := options.get("logdir")):
        env = str(getattr(config.env, "__name__", config.env)).replace("/", "-").replace(":", "-")
        os.makedirs(DEFAULT_RESULTS_DIR, exist_ok=True)
        prefix = f"{title}_{env}_{datetime.now():%Y-%m-%d_%H-%M-%S}"
        folder = tempfile.mkdtemp(prefix=prefix, dir=DEFAULT_RESULTS_DIR)
    cls = options.get("type", UnifiedLogger)
    cls = globals()[cls.rpartition(".")[2]] if isinstance(cls, str) else cls
    os.makedirs(folder, exist_ok=True)
    own = {key: value for key, value in options.items() if key not in ("type", "logdir")}
    return cls(own or config.to_dict(), folder)
