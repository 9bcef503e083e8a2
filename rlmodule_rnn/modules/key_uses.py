"""What the options make of each key of the observation."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlmodule_rnn._util.spaces import KeyPath, children, leaves_by_path, place_name
from rlmodule_rnn.layers.encoders import OwnPart, has_unclear_axes, is_image
from rlmodule_rnn.layers.entities import Entities, EntitySet, presence_key, with_presence
from rlmodule_rnn.options import Options


class Part(NamedTuple):
    """What one layer of the encoder reads."""

    paths: list[KeyPath]
    read: spaces.Space | OwnPart


def dropped_keys(encoder: object) -> set[str]:
    return (
        {key for key, x in encoder.items() if x is None} if isinstance(encoder, Mapping) else set()
    )


def _is_for_entities(encoder: object) -> bool:
    cls = getattr(encoder, "func", encoder)  # It may be a partial.
    return isinstance(cls, type) and issubclass(cls, Entities)


def _only(space: Any, keys: Collection[Any]) -> Any:
    if not isinstance(space, spaces.Dict) or len(keys) == len(space):
        return space
    return spaces.Dict({key: part for key, part in space.items() if key in keys})


class KeyUses:
    def __init__(self, space: Any, options: Options, mask_key: str | None) -> None:
        self._space, self._options, self._mask_key = space, options, mask_key
        by_key = dict(options.encoder) if isinstance(options.encoder, Mapping) else {}
        pointers = (
            {None: options.pointers}
            if isinstance(options.pointers, str)
            else options.pointers or {}
        )
        self._critics = set(getattr(options, "critic_only", ()))
        for option, named in (
            ("encoder", by_key),
            ("critic_only", self._critics),
            ("pointers", pointers.values()),
        ):
            self._check_keys(option, named)
        self._whole = None if isinstance(options.encoder, Mapping) else options.encoder
        self._encoders = dict.fromkeys(pointers.values(), Entities) | by_key
        #: Each set of entities is read together with its presence mask.
        self._presence = {
            key: name
            for key, encoder in self._encoders.items()
            if (_is_for_entities(encoder) or key in pointers.values())
            and (name := presence_key(space, key))
        }
        self._critics |= {self._presence[key] for key in self._critics & self._presence.keys()}
        self._dropped = dropped_keys(by_key)
        self.pointers = {
            name: EntitySet.of(with_presence(space, key), place_name("observation", (key,)))
            for name, key in pointers.items()
        }
        needed = {mask_key, *pointers.values(), *map(self._presence.get, pointers.values())}
        if clash := self._critics & (needed | self._dropped):
            raise ValueError(
                f"`critic_only` has {min(clash)!r}, which is also the mask, a pointer's rows, or "
                "dropped by `encoder`. Remove it from one of them."
            )
        keys = {key for key, _ in children(space)}
        self.for_policy = _only(space, keys - self._critics - (self._dropped - needed))
        #: Without the keys of which the user has said what they are.
        self.unclaimed = _only(
            space, keys - self._critics - self._encoders.keys() - {*self._presence.values()}
        )

    def _check_keys(self, option: str, named: Collection[str]) -> None:
        keys = list(self._space.spaces) if isinstance(self._space, spaces.Dict) else []
        if unknown := [key for key in named if key not in keys]:
            has = f"has the keys {keys}" if keys else f"is {self._space}, which has no keys"
            raise ValueError(f"`{option}` names {unknown[0]!r}, but the observation {has}.")

    def parts(self, of_critic: bool) -> list[Part]:
        space = self._space
        if not isinstance(space, spaces.Dict):
            return [] if of_critic else self._parts_of(space, (), self._whole)
        keys = [key for key, _ in children(space) if (key in self._critics) == of_critic]
        keys = [key for key in keys if key not in self._dropped]
        # Where the mask is all there is to see, it is the observation too.
        keys = [key for key in keys if key != self._mask_key or key in self._encoders] or keys
        if not keys and not of_critic:
            raise ValueError("`encoder` and `critic_only` leave the policy nothing to see.")
        if self._whole and not of_critic:
            return self._parts_of(_only(space, keys), (), self._whole)
        parts = []
        for key in (key for key in keys if key not in self._presence.values()):
            encoder: Any = self._encoders.get(key)
            if _is_for_entities(encoder):
                place, both = place_name("observation", (key,)), with_presence(space, key)
                EntitySet.of(both, place)
                parts.append(Part(list(leaves_by_path(both)), OwnPart(place, both, encoder)))
            else:
                parts += self._parts_of(space[key], (key,), encoder)
                if name := self._presence.get(key):
                    parts += self._parts_of(space[name], (name,), None)
        return parts

    def _parts_of(self, space: spaces.Space, path: KeyPath, encoder: Any) -> list[Part]:
        leaves = {(*path, *inner): leaf for inner, leaf in leaves_by_path(space).items()}
        if encoder:
            return [Part(list(leaves), OwnPart(place_name("observation", path), space, encoder))]
        for inner, leaf in leaves.items():
            if is_image(leaf, self._options.conv_filters) and has_unclear_axes(leaf):
                _warn_of_axes(inner, leaf)
        return [Part([inner], leaf) for inner, leaf in leaves.items()]

    def is_scalable(self, part: Part, path: KeyPath) -> bool:
        leaf = leaves_by_path(self._space)[path]
        if not isinstance(leaf, spaces.Box) or (self._mask_key and path[:1] == (self._mask_key,)):
            return False
        sets = (x for entities in self.pointers.values() for x in (entities.rows, entities.present))
        if path in sets:  # Statistics for each place would tell rows apart by their order.
            return False
        if isinstance(part.read, OwnPart):
            is_vector = len(leaf.shape) < 2 and np.issubdtype(leaf.dtype, np.floating)
            return is_vector and not _is_for_entities(part.read.build)
        return not is_image(leaf, self._options.conv_filters)


def _warn_of_axes(path: KeyPath, leaf: spaces.Space) -> None:
    encoder = "partial(rlmodule_rnn.parts.Convolution, channel_axis=-1)"
    warnings.warn(
        f"The channels of {place_name('observation', path)}, of shape {leaf.shape}, could be first "
        "or last, so the convolution may slide over the wrong axes. Say where they are, with "
        f"`encoder={f'{{{path[0]!r}: {encoder}}}' if path else encoder}` if last, or 0 if first.",
        stacklevel=2,
    )
