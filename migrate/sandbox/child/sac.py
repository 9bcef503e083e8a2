"""A model as the old stack's SAC built it, which answers with its policy and its critics."""

from __future__ import annotations

import importlib
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch

from migrate.sandbox.child.old_names import as_nn_module

if TYPE_CHECKING:
    from gymnasium import Space

_NETWORKS = {"policy_model_config": "policy_model", "q_model_config": "Q_model"}


def is_for_sac(cls: type, model_config: dict[str, Any]) -> bool:
    return "sac_heads" in model_config or "SACTorchModel" in [x.__name__ for x in cls.__mro__]


def _of_sac(name: str) -> Any:
    try:
        return importlib.import_module(f"ray.rllib.algorithms.sac.{name}")
    except ImportError:
        return importlib.import_module(f"ray.rllib.agents.sac.{name}")


def build_sac_model(obs_space: Space, action_space: Space, model_config: dict[str, Any]) -> Any:
    sac = _of_sac("sac")
    defaults = vars(sac.SACConfig()) if hasattr(sac, "SACConfig") else sac.DEFAULT_CONFIG
    config = {**defaults, **model_config.get("sac_heads", {}), "framework": "torch"}
    for new, old in _NETWORKS.items():
        known = defaults[new] if new in defaults else defaults[old]
        own = (
            {**known, **model_config[old]} if old in model_config else model_config.get(new, known)
        )
        config[new] = config[old] = own = dict(own)
        if isinstance(own.get("custom_model"), type):
            own["custom_model"] = as_nn_module(own["custom_model"])
    config["model"] = model_config
    model = _of_sac("sac_tf_policy").build_sac_model(
        SimpleNamespace(), obs_space, action_space, config
    )
    base: Any = type(model)
    act: Any = getattr(base, "get_action_model_outputs", None)
    if act is None or "get_policy_output" in vars(base):
        act = base.get_policy_output
    critics = [base.get_q_values, base.get_twin_q_values][: 1 + bool(config["twin_q"])]

    def first(outputs: Any) -> Any:
        return outputs[0] if isinstance(outputs, tuple) else outputs

    class WithCritics(base):
        def __call__(
            self, input_dict: object, state: object = None, seq_lens: object = None
        ) -> Any:
            seen = super().__call__(input_dict, state, seq_lens)[0]
            self.__dict__["_decision"] = seen, first(act(self, seen))
            return self._decision[1], []

        def value_function(self) -> Any:
            """The critics' mean value of the policy's choice, as a port gives it."""
            seen, logits = self._decision
            if hasattr(action_space, "n"):
                values = torch.stack([first(q(self, seen)) for q in critics]).mean(0)
                return (values * logits.softmax(-1)).sum(-1)
            action = logits.chunk(2, -1)[0].tanh()
            return torch.stack([first(q(self, seen, action)) for q in critics]).mean(0)

    WithCritics.__name__ = base.__name__
    model.__class__ = WithCritics
    return model
