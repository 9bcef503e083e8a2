"""The base of envs with a curriculum, which has left RLlib."""

from __future__ import annotations

from typing import Any

import gymnasium

TaskType = Any


class TaskSettableEnv(gymnasium.Env):
    """`env_task_fn` chooses its task after each iteration."""

    def sample_tasks(self, n_tasks: int) -> list[TaskType]:
        raise NotImplementedError(f"{type(self).__name__} does not define `sample_tasks`.")

    def get_task(self) -> TaskType:
        raise NotImplementedError(f"{type(self).__name__} does not define `get_task`.")

    def set_task(self, task: TaskType) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define `set_task`.")
