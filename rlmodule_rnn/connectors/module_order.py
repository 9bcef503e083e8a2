"""Has several learners run their modules in one order.

RLlib takes it from a set of agents, whose order differs from process to process. The learners then
exchange the gradients of different modules: a crash, or with modules of one size a silent mix-up.
"""

from __future__ import annotations

from typing import Any

from ray.rllib.connectors.connector_v2 import ConnectorV2


class OrderModules(ConnectorV2):
    def __call__(self, *, batch: dict[str, Any], **kwargs: object) -> Any:
        # The first column decides. Its keys are (episode, agent, module).
        for name in list(batch)[:1]:
            batch[name] = dict(sorted(batch[name].items(), key=lambda item: str(item[0][2])))
        return batch
