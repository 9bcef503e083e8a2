"""The action distributions that legacy ones inherit from. All take inputs `[B, N]`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import tree
from gymnasium import spaces
from ray.rllib.utils.spaces.simplex import Simplex
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space
from torch import Tensor
from torch import distributions as of_torch

from rlmodule_rnn import _ray
from rlmodule_rnn._util.spaces import NESTED, leaf_spaces
from rlmodule_rnn.ported.defaults import ModelConfig

_TINY = 1e-6
_registered: dict[str, type] = {}


class ActionDistribution:
    """A subclass defines these methods, each of which gives one entry for each row."""

    def __init__(self, inputs: Any, model: Any) -> None:
        self.inputs, self.model = inputs, model

    def _missing(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define `{name}`.")

    def sample(self) -> Any:
        raise self._missing("sample")

    def deterministic_sample(self) -> Any:
        raise self._missing("deterministic_sample")

    def sampled_action_logp(self) -> Tensor:
        raise self._missing("sampled_action_logp")

    def logp(self, x: Any) -> Tensor:
        raise self._missing("logp")

    def entropy(self) -> Tensor:
        raise self._missing("entropy")

    def kl(self, other: Any) -> Tensor:
        raise self._missing("kl")

    def multi_entropy(self) -> Tensor:
        return self.entropy()

    def multi_kl(self, other: Any) -> Tensor:
        return self.kl(other)

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: ModelConfig) -> Any:
        raise NotImplementedError("The distribution does not define `required_model_output_shape`.")


class TorchDistributionWrapper(ActionDistribution):
    """Passes each method on to `self.dist`, a distribution of torch's."""

    dist: Any
    last_sample: Any = None

    def __init__(self, inputs: Any, model: Any) -> None:
        super().__init__(torch.as_tensor(inputs), model)

    def _keep(self, action: Tensor) -> Tensor:
        self.last_sample = action
        return action

    def sample(self) -> Any:
        return self._keep(self.dist.sample())

    def sampled_action_logp(self) -> Tensor:
        if self.last_sample is None:
            raise self._missing("sampled_action_logp")
        return self.logp(self.last_sample)

    def logp(self, actions: Any) -> Tensor:
        return self.dist.log_prob(actions)

    def entropy(self) -> Tensor:
        return self.dist.entropy()

    def kl(self, other: Any) -> Tensor:
        return of_torch.kl_divergence(self.dist, other.dist)


def _size(action_space: spaces.Box, model_config: ModelConfig) -> int:
    return math.prod(action_space.shape)


def _twice_the_size(action_space: spaces.Box, model_config: ModelConfig) -> int:
    return 2 * math.prod(action_space.shape)


def _choices(space: Any) -> list[int]:
    if isinstance(space, spaces.Box):
        return [int(space.high.max()) - int(space.low.min()) + 1] * math.prod(space.shape)
    return space.nvec.ravel().tolist()


class TorchCategorical(TorchDistributionWrapper):
    """One choice, from its logits."""

    def __init__(self, inputs: Any, model: Any = None, temperature: float = 1.0) -> None:
        super().__init__(inputs if temperature == 1.0 else inputs / temperature, model)
        self.dist = of_torch.Categorical(logits=self.inputs)

    def deterministic_sample(self) -> Tensor:
        return self._keep(self.dist.probs.argmax(1))

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: ModelConfig) -> Any:
        return action_space.n


class TorchMultiCategorical(TorchDistributionWrapper):
    """Independent choices, from their logits in a row."""

    def __init__(
        self, inputs: Any, model: Any, input_lens: Sequence[int], action_space: Any = None
    ) -> None:
        super().__init__(inputs, model)
        parts = self.inputs.split(list(map(int, input_lens)), 1)
        self.cats = [of_torch.Categorical(logits=part) for part in parts]
        self.action_space = action_space

    def _joined(self, picks: list[Tensor]) -> Tensor:
        shape = self.action_space.shape if isinstance(self.action_space, spaces.Box) else None
        return self._keep(torch.stack(picks, 1).reshape(-1, *(shape or [len(picks)])))

    def sample(self) -> Tensor:
        return self._joined([cat.sample() for cat in self.cats])

    def deterministic_sample(self) -> Tensor:
        return self._joined([cat.probs.argmax(-1) for cat in self.cats])

    def logp(self, actions: Any) -> Tensor:
        picks = actions.flatten(1).unbind(1) if isinstance(actions, Tensor) else actions
        pairs = zip(self.cats, picks, strict=False)
        return torch.stack([cat.log_prob(pick) for cat, pick in pairs]).sum(0)

    def multi_entropy(self) -> Tensor:
        return torch.stack([cat.entropy() for cat in self.cats], 1)

    def entropy(self) -> Tensor:
        return self.multi_entropy().sum(1)

    def multi_kl(self, other: Any) -> Tensor:
        return torch.stack(list(map(of_torch.kl_divergence, self.cats, other.cats)), 1)

    def kl(self, other: Any) -> Tensor:
        return self.multi_kl(other).sum(1)

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: ModelConfig) -> Any:
        return sum(_choices(action_space))


class TorchDiagGaussian(TorchDistributionWrapper):
    """Independent Gaussians, from their means and then their log standard deviations."""

    required_model_output_shape = staticmethod(_twice_the_size)
    zero_action_dim = False

    def __init__(self, inputs: Any, model: Any, *, action_space: Any = None) -> None:
        super().__init__(inputs, model)
        mean, self.log_std = self.inputs.chunk(2, 1)
        self.dist = of_torch.Normal(mean, self.log_std.exp())
        self.zero_action_dim = action_space is not None and action_space.shape == ()

    def sample(self) -> Tensor:
        return super().sample().squeeze(-1) if self.zero_action_dim else super().sample()

    def deterministic_sample(self) -> Tensor:
        return self._keep(self.dist.mean)

    def logp(self, actions: Any) -> Tensor:
        return super().logp(actions.reshape(-1, 1) if self.zero_action_dim else actions).sum(-1)

    def entropy(self) -> Tensor:
        return super().entropy().sum(-1)

    def kl(self, other: Any) -> Tensor:
        return super().kl(other).sum(-1)


class _Bounded(TorchDistributionWrapper):
    required_model_output_shape = staticmethod(_twice_the_size)
    _squash: Callable[..., Tensor]

    def sample(self) -> Tensor:
        return self._keep(self._squash(self.dist.rsample()))

    def deterministic_sample(self) -> Tensor:
        return self._keep(self._squash(self.dist.mean))


class TorchSquashedGaussian(_Bounded):
    """Gaussians that pass through tanh, and are rescaled to lie between `low` and `high`."""

    def __init__(self, inputs: Any, model: Any, low: Any = -1.0, high: Any = 1.0) -> None:
        super().__init__(inputs, model)
        self.mean, log_std = self.inputs.chunk(2, -1)
        self.std, self.low, self.high = log_std.clamp(-5, 2).exp(), low, high
        self.dist = of_torch.Normal(self.mean, self.std)

    def _squash(self, raw_values: Tensor) -> Tensor:
        share = (raw_values.tanh() + 1) / 2
        return (self.low + share * (self.high - self.low)).clamp(self.low, self.high)

    def _unsquash(self, values: Tensor) -> Tensor:
        share = (values - self.low) / (self.high - self.low)
        return (2 * share - 1).clamp(_TINY - 1, 1 - _TINY).atanh()

    def logp(self, x: Any) -> Tensor:
        raw = self._unsquash(x)
        slope = 1 - raw.tanh().square() + _TINY
        return (self.dist.log_prob(raw).clamp(-100, 100) - slope.log()).sum(-1)

    def entropy(self) -> Tensor:
        raise self._missing("entropy")

    def kl(self, other: Any) -> Tensor:
        raise self._missing("kl")


class TorchBeta(_Bounded):
    """Its entropy and KL have an entry for each dimension of the action, as they always had."""

    def __init__(self, inputs: Any, model: Any, low: Any = 0.0, high: Any = 1.0) -> None:
        super().__init__(inputs, model)
        self.inputs = self.inputs.clamp(math.log(_TINY), -math.log(_TINY)).exp().log1p() + 1
        self.low, self.high = low, high
        self.dist = of_torch.Beta(*self.inputs.chunk(2, -1))

    def _squash(self, raw_values: Tensor) -> Tensor:
        return self.low + raw_values * (self.high - self.low)

    def _unsquash(self, values: Tensor) -> Tensor:
        return (values - self.low) / (self.high - self.low)

    def logp(self, x: Any) -> Tensor:
        return self.dist.log_prob(self._unsquash(x)).sum(-1)


class TorchDeterministic(TorchDistributionWrapper):
    """Its inputs are the action."""

    required_model_output_shape = staticmethod(_size)

    def sample(self) -> Tensor:
        return self.deterministic_sample()

    def deterministic_sample(self) -> Tensor:
        return self.inputs

    def sampled_action_logp(self) -> Tensor:
        return self.inputs.new_zeros(len(self.inputs))


class TorchDirichlet(TorchDistributionWrapper):
    """A point of a simplex, from the logarithms of its concentrations."""

    required_model_output_shape = staticmethod(_size)

    def __init__(self, inputs: Any, model: Any) -> None:
        self.epsilon = inputs.new_tensor(1e-7)
        super().__init__(inputs.exp() + self.epsilon, model)
        self.dist = of_torch.Dirichlet(self.inputs)

    def deterministic_sample(self) -> Tensor:
        return self._keep(self.inputs.softmax(-1))

    def logp(self, x: Any) -> Tensor:
        x = x.maximum(self.epsilon)
        return self.dist.log_prob(x / x.sum(-1, keepdim=True))


class TorchMultiActionDistribution(TorchDistributionWrapper):
    """One distribution for each leaf of a Dict or Tuple."""

    def __init__(
        self,
        inputs: Any,
        model: Any,
        *,
        child_distributions: Any,
        input_lens: Any,
        action_space: Any,
    ) -> None:
        super().__init__(inputs, model)
        self.action_space_struct = get_base_struct_from_space(action_space)
        self.input_lens = list(map(int, tree.flatten(input_lens)))
        parts = self.inputs.split(self.input_lens, 1)
        pairs = zip(tree.flatten(child_distributions), parts, strict=True)
        self.flat_child_distributions = [cls(part, model) for cls, part in pairs]

    def _of_each(self, method: str, *columns: Sequence[Any]) -> list[Any]:
        rows = zip(self.flat_child_distributions, *columns, strict=True)
        return [getattr(child, method)(*arguments) for child, *arguments in rows]

    def _total(self, method: str, *columns: Sequence[Any]) -> Tensor:
        first, *others = self._of_each(method, *columns)
        return sum(others, first)

    def sample(self) -> Any:
        return tree.unflatten_as(self.action_space_struct, self._of_each("sample"))

    def deterministic_sample(self) -> Any:
        return tree.unflatten_as(self.action_space_struct, self._of_each("deterministic_sample"))

    def sampled_action_logp(self) -> Tensor:
        return self._total("sampled_action_logp")

    def logp(self, x: Any) -> Tensor:
        if isinstance(x, (np.ndarray, Tensor)):
            leaves = tree.flatten(self.action_space_struct)
            x = torch.as_tensor(x).split([math.prod(leaf.shape) for leaf in leaves], 1)
        pairs = zip(self.flat_child_distributions, tree.flatten(x), strict=True)
        parts = [x.flatten().long() if isinstance(d, TorchCategorical) else x for d, x in pairs]
        return self._total("logp", parts)

    def entropy(self) -> Tensor:
        return self._total("entropy")

    def kl(self, other: Any) -> Tensor:
        return self._total("kl", other.flat_child_distributions)


def register_custom_action_dist(action_dist_name: str, action_dist_class: type) -> None:
    """Name a class for `custom_action_dist`."""
    _registered[action_dist_name] = action_dist_class
    _ray.share_model(f"distribution {action_dist_name}", action_dist_class)


def distribution_named(given: object) -> Any:
    """The ported class behind a value of `custom_action_dist`, or None."""
    if isinstance(given, str):
        given = _registered.get(given) or _ray.shared_model(f"distribution {given}")
    return given if ActionDistribution in getattr(given, "__mro__", ()) else None


def get_action_dist(
    action_space: Any,
    config: Mapping[str, Any] | None,
    dist_type: object = None,
    framework: str = "torch",
) -> tuple[Any, int]:
    """What to call with the inputs and the model, and how many inputs it takes."""
    config = dict(config or {})
    given = config.pop("custom_action_dist", None) or dist_type
    cls: Any = TorchDeterministic if given == "deterministic" else distribution_named(given)
    if given and not cls:
        raise ValueError(not_ported(given))
    if cls is None and isinstance(action_space, NESTED):
        cls = TorchMultiActionDistribution
    if cls and issubclass(cls, TorchMultiActionDistribution):
        children = (get_action_dist(leaf, config) for leaf in leaf_spaces(action_space))
        classes, widths = map(list, zip(*children, strict=True))
        options = {"child_distributions": classes, "input_lens": widths}
        return partial(cls, action_space=action_space, **options), sum(widths)
    if cls or isinstance(action_space, (spaces.Discrete, Simplex)):
        cls = cls or (TorchDirichlet if isinstance(action_space, Simplex) else TorchCategorical)
        return cls, int(np.prod(cls.required_model_output_shape(action_space, config)))
    if isinstance(action_space, spaces.Box) and np.dtype(action_space.dtype).kind != "i":
        width = _twice_the_size(action_space, config)
        return partial(TorchDiagGaussian, action_space=action_space), width
    choices = _choices(action_space)
    build = partial(TorchMultiCategorical, input_lens=choices, action_space=action_space)
    return build, sum(choices)


def not_ported(given: object) -> str:
    return (
        f"`custom_action_dist` is {given!r}, which is no ported distribution here. Run `migrate` "
        "on its file, and register it with `register_custom_action_dist` from rlmodule_rnn.ported, "
        "or give the class itself."
    )
