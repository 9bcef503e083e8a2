"""The options of the specs, with their defaults and checks."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, ClassVar, TypeGuard

import tree
from gymnasium import spaces
from torch import nn

from rlmodule_rnn import _ray
from rlmodule_rnn.cores import CORES
from rlmodule_rnn.layers.encoders import ConvFilters, Encoder, OwnPart
from rlmodule_rnn.layers.heads import HeadShape

#: In a model config: for each option that Tune searches over, the key under which it draws it.
SEARCHED = "searched_options"
#: In the model config of a module that learns from whole episodes. RLlib cuts those into rows of
#: this length, with little padding, and the learner joins them again.
IN_SHORT_ROWS = {"max_seq_len": 16, "joins_episodes": True}
MakesEncoder = Callable[[Any], nn.Module]
#: RLlib's names for things that are spelled otherwise here.
INSTEAD = {
    "use_lstm": 'core="lstm"',
    "use_attention": 'core="attention"',
    "lstm_use_prev_action": "prev_action=True",
    "lstm_use_prev_reward": "prev_reward=True",
    "lstm_cell_size": "hidden_size",
    "attention_dim": "hidden_size",
    "attention_num_transformer_units": "num_layers",
    "attention_num_heads": 'core_options={"num_heads": ...}',
    "attention_memory_inference": 'core_options={"window": ...}',
    "attention_memory_training": 'core_options={"window": ...}',
    "post_fcnet_hiddens": "head_fcnet_hiddens",
    "observation_filter": "normalize_observations=True",
}
_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "swish": nn.SiLU,
    "linear": nn.Identity,
}


def as_drawn(model_config: Mapping[str, Any]) -> dict[str, Any]:
    """The options as the user meant them, with what Tune drew in place of each search space."""
    if model_config.get("joins_episodes"):
        model_config = {**model_config, "max_seq_len": None, "joins_episodes": False}
    keys = model_config.get(SEARCHED, {})
    drawn = {option: model_config[key] for option, key in keys.items() if key in model_config}
    return {k: v for k, v in model_config.items() if k not in (SEARCHED, *keys.values())} | drawn


def _nearest(word: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(known), n=1, cutoff=0)[0]


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _are_counts(value: object) -> TypeGuard[Sequence[int]]:
    return isinstance(value, (list, tuple)) and all(map(_is_count, value))


def _are_filters(value: object) -> bool:
    def is_size(size: object) -> bool:
        return _is_count(size) or (_are_counts(size) and len(size) == 2)

    def is_layer(x: object) -> bool:
        return (
            isinstance(x, (list, tuple))
            and len(x) == 3
            and _is_count(x[0])
            and all(map(is_size, x[1:]))
        )

    return isinstance(value, (list, tuple)) and len(value) > 0 and all(map(is_layer, value))


def _is_core_class(value: object) -> bool:
    return (
        isinstance(value, type) and issubclass(value, nn.Module) and hasattr(value, "initial_state")
    )


def _is_encoder(value: object) -> bool:
    def builds_one(x: object) -> bool:
        return callable(x) and not isinstance(x, nn.Module)

    is_by_key = isinstance(value, Mapping) and all(
        x is None or builds_one(x) for x in value.values()
    )
    return is_by_key or builds_one(value)


def _names_parts(value: object, kinds: tuple[type, ...]) -> bool:
    return isinstance(value, Mapping) and all(isinstance(x, kinds) for x in value.values())


def _option(default: object, expected: str, accepts: Callable[[Any], bool]) -> Any:
    return field(default=default, metadata={"expected": expected, "accepts": accepts})


def _count(default: int) -> Any:
    return _option(default, "a positive integer", _is_count)


def _widths() -> Any:
    return _option(None, "a list of positive integers", _are_counts)


def _activation(default: str) -> Any:
    expected = f"one of {list(_ACTIVATIONS)}"
    return _option(default, expected, lambda v: isinstance(v, str) and v in _ACTIVATIONS)


def _keys() -> Any:
    def are_keys(value: object) -> bool:
        return isinstance(value, (list, tuple)) and all(isinstance(key, str) for key in value)

    return _option((), "a list of the observation's keys", are_keys)


def _switch() -> Any:
    return _option(False, "True or False", lambda value: isinstance(value, bool))


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those that every spec takes. The fields of a subclass are its spec's signature."""

    #: Name -> why this kind of module does not take it.
    refused: ClassVar[Mapping[str, str]] = {}

    core: str | type[nn.Module] = _option(
        "gru",
        f"one of {list(CORES)}, or an nn.Module class with `initial_state`",
        lambda value: value in CORES if isinstance(value, str) else _is_core_class(value),
    )
    core_options: Mapping[str, Any] | None = _option(
        None, "a dict", lambda v: isinstance(v, Mapping)
    )
    hidden_size: int = _count(256)
    num_layers: int = _count(1)
    max_seq_len: int | None = _option(
        20, "a positive integer, or None for whole episodes", lambda x: x is None or _is_count(x)
    )
    mask_key: str | None = _option(
        "action_mask", "a string or None", lambda v: v is None or isinstance(v, str)
    )
    prev_action: bool = _switch()
    prev_reward: bool = _switch()
    normalize_observations: bool = _switch()
    normalize_values: bool = _switch()
    fcnet_hiddens: Sequence[int] | None = _widths()
    fcnet_activation: str = _activation("tanh")
    head_fcnet_hiddens: Sequence[int] | None = _widths()
    conv_filters: ConvFilters | None = _option(
        None, "a list of [channels, kernel, stride]", _are_filters
    )
    encoder: MakesEncoder | Mapping[str, MakesEncoder | None] | None = _option(
        None,
        "a class or function that makes an nn.Module for a space, or a dict of those and of None",
        _is_encoder,
    )
    pointers: Mapping[Any, str] | str | None = _option(
        None,
        "a dict from a part of the action to a key of the observation, or that key alone",
        lambda value: isinstance(value, str) or _names_parts(value, (str,)),
    )
    extra_loss: Callable[..., nn.Module] | None = _option(
        None,
        "a class or function that makes an nn.Module",
        lambda x: callable(x) and not isinstance(x, nn.Module),
    )

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if value is not option.default and not option.metadata["accepts"](value):
                misspelt = option.name == "core" and isinstance(value, str)
                hint = f" Did you mean {_nearest(value, CORES)!r}?" if misspelt else ""
                if _ray.has_search(value):
                    hint = " A search space needs Tune, and `configure(config)` before that."
                raise ValueError(
                    f"`{option.name}` must be {option.metadata['expected']}, not {value!r}.{hint}"
                )
        try:
            inspect.signature(self.core_class).bind(*self._sizes(1), **(self.core_options or {}))
        except TypeError as error:
            raise ValueError(
                f"The core {self.core_class.__name__}{inspect.signature(self.core_class)} cannot "
                f"be built from (input_size, hidden_size, num_layers, **core_options): {error}."
            ) from None

    @classmethod
    def names(cls) -> list[str]:
        return [option.name for option in fields(cls)]

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Options:
        """From the arguments of a spec, where an unknown name is a mistake."""
        known = cls.names()
        for name in given:
            if name in cls.refused:
                raise ValueError(f"This spec has no option `{name}`. {cls.refused[name]}")
            if name not in known:
                instead = INSTEAD.get(name) or _nearest(name, known)
                raise ValueError(f"There is no option `{name}`. Did you mean `{instead}`?")
        fixed = {name: value for name, value in given.items() if not _ray.has_search(value)}
        if fixed.keys() == given.keys():
            return cls(**given)
        # Each listed choice, where the core that it goes with is known.
        fixed.pop("core_options" if "core" not in fixed else "", None)
        for name in given.keys() - fixed.keys():
            for choice in _ray.search_choices(given[name]) or ():
                if not _ray.has_search(choice):
                    cls(**fixed, **{name: choice})
        return cls(**fixed)

    @classmethod
    def of(cls, model_config: Mapping[str, Any]) -> Options:
        """From a module's config, into which RLlib merges keys that are meant for other modules."""
        known = cls.names()
        return cls(
            **{name: value for name, value in as_drawn(model_config).items() if name in known}
        )

    @property
    def core_class(self) -> type[nn.Module]:
        return CORES[self.core] if isinstance(self.core, str) else self.core

    def _sizes(self, input_size: int) -> tuple[int, ...]:
        """A core that has no depth need not take `num_layers`."""
        sizes = (input_size, int(self.hidden_size), int(self.num_layers))
        parameters = inspect.signature(self.core_class).parameters.values()
        if any(p.name == "num_layers" or p.kind is p.VAR_POSITIONAL for p in parameters):
            return sizes
        if self.num_layers > 1:
            raise ValueError(f"The core {self.core_class.__name__} has no parameter `num_layers`.")
        return sizes[:2]

    def build_core(self, input_size: int) -> Any:
        return self.core_class(*self._sizes(input_size), **(self.core_options or {}))

    @property
    def activation(self) -> type[nn.Module]:
        return _ACTIVATIONS[self.fcnet_activation]

    def build_encoder(self, leaves: Sequence[spaces.Space | OwnPart]) -> Encoder:
        hiddens = [self.hidden_size] if self.fcnet_hiddens is None else self.fcnet_hiddens
        return Encoder(leaves, hiddens, self.activation, self.conv_filters)

    @property
    def head(self) -> HeadShape:
        return HeadShape(self.hidden_size, self.head_fcnet_hiddens or (), self.activation)


@dataclass(frozen=True, kw_only=True)
class ActorCriticOptions(Options):
    critic_only: Sequence[str] = _keys()
    depends_on: Mapping[Any, str | int] | None = _option(
        None,
        "a dict from a later part of the action to the one earlier part that it depends on",
        lambda value: _names_parts(value, (str, int)),
    )
    vf_share_layers: bool = _switch()
    free_log_std: bool = _switch()


def _set_on(config: str, *names: str) -> dict[str, str]:
    return {name: f"Set it by `{config}().training({name}=...)`." for name in names}


@dataclass(frozen=True, kw_only=True)
class _OffPolicyOptions(Options):
    """Q values have any size, which tanh units straight from the core are slow to reach."""

    fcnet_activation: str = _activation("relu")

    @property
    def head(self) -> HeadShape:
        hiddens = [self.hidden_size] if self.head_fcnet_hiddens is None else self.head_fcnet_hiddens
        return HeadShape(self.hidden_size, hiddens, self.activation)


@dataclass(frozen=True, kw_only=True)
class QOptions(_OffPolicyOptions):
    refused: ClassVar[Mapping[str, str]] = {
        "vf_share_layers": "There is only one network.",
        "critic_only": "There is only one network, which also acts.",
        "depends_on": "Its action has one part.",
        "free_log_std": "Its actions are discrete.",
        **_set_on("DQNConfig", "dueling", "double_q", "epsilon", "burn_in_len"),
    }


@dataclass(frozen=True, kw_only=True)
class SACOptions(_OffPolicyOptions):
    refused: ClassVar[Mapping[str, str]] = {
        "vf_share_layers": "SAC trains the policy and each critic apart.",
        "depends_on": "Its action has one part.",
        **_set_on("SACConfig", "twin_q", "target_entropy"),
    }

    critic_only: Sequence[str] = _keys()
    free_log_std: bool = _switch()


def reads_earlier_steps(model_config: Mapping[str, Any]) -> bool:
    """Before any module is built. A search over options counts as a yes."""
    if model_config.get("prev_action") or model_config.get("prev_reward"):
        return True
    core = model_config.get("core", Options.core)
    if _is_core_class(core):
        given = {key: x for key, x in as_drawn(model_config).items() if not _ray.has_search(x)}
        return bool(tree.flatten(Options.of(given).build_core(1).initial_state()))
    return core != "none"
