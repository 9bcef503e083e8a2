"""Looks for spaces that a class accepts, led by its source and by the errors that it raises."""

from __future__ import annotations

import ast
import re
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from migrate.sandbox.child.envs import gym
from migrate.sandbox.child.errors import is_out_of_memory
from migrate.sandbox.child.random_env import MASK_NAME

_MAX_TRIALS, _MAX_SECONDS = 200, 30
_IMAGES = [(16, 16, 3), (64, 64, 3), (84, 84, 4), (3, 64, 64), (42, 42, 1), (12, 6)]
_SPACE_OR_OBS = re.compile(r"obs|space", re.IGNORECASE)
_OF_ACTIONS = re.compile(r"action|avail|embed|candidate|option|offer", re.IGNORECASE)

if TYPE_CHECKING:
    from gymnasium import Space

    Shape = tuple[int, ...]
    #: Of observations: a shape, or a dict from key to shape.
    Layout = Shape | dict[str, Any]
    #: Of actions: the name of a space class and a size.
    Action = tuple[str, int]


def observation_keys(classes: Iterable[ast.ClassDef]) -> list[str]:
    """The literal keys with which the classes index an observation or its space."""
    keys = []
    for node in (node for cls in classes for node in ast.walk(cls)):
        if isinstance(node, ast.Subscript):
            key = _text(node.slice)
            owner = node.value
            name = (
                _text(owner.slice)
                if isinstance(owner, ast.Subscript)
                else getattr(owner, "attr", getattr(owner, "id", ""))
            )
            if key and name and _SPACE_OR_OBS.search(name):
                keys.append(key)
    return sorted(set(keys))


def _text(node: Any) -> str | None:
    try:
        value = ast.literal_eval(node.value if type(node).__name__ == "Index" else node)
    except (ValueError, TypeError):
        return "obs" if getattr(node, "attr", "") in ("OBS", "CUR_OBS") else None
    return value if isinstance(value, str) else None


def _spaces(layout: Layout, action: Action) -> tuple[Any, Any]:
    kind, size = action
    spaces = gym.spaces
    halves = [size - size // 2, size // 2]
    action_space = {
        "Discrete": lambda: spaces.Discrete(size),
        "Box": lambda: spaces.Box(-1.0, 1.0, (max(size // 2, 1),)),
        "MultiDiscrete": lambda: spaces.MultiDiscrete(halves),
        "Tuple": lambda: spaces.Tuple([spaces.Discrete(n) for n in halves]),
    }[kind]()

    def box(shape: Shape | None) -> Space:
        return spaces.Box(-1.0 if shape else 0.0, 1.0, shape or (size,), np.float32)

    if isinstance(layout, dict):
        layout = {key: shape and tuple(n or size for n in shape) for key, shape in layout.items()}
        return spaces.Dict({key: box(layout[key]) for key in sorted(layout)}), action_space
    return box(layout), action_space


def _shape_for(key: str) -> Any:
    """None stands for as many as there are actions."""
    return None if MASK_NAME.search(key) else (6,)


def _variants(layout: Layout, change: Callable[[Shape], Shape]) -> Iterator[Layout]:
    if not isinstance(layout, dict):
        yield change(layout)
        return
    for key, shape in layout.items():
        if shape:
            yield {**layout, key: change(shape)}


def _with_a_row_for_each_action(layout: Layout, width: int) -> Iterator[Layout]:
    """As parametric actions have. A size of 0 stands for the number of actions."""
    if isinstance(layout, dict):
        keys = (key for key in layout if _OF_ACTIONS.search(key) and "mask" not in key.lower())
        yield from ({**layout, key: (0, width)} for key in keys)


def _suggested_by(error: Exception, layout: Layout, action: Action) -> list[tuple[Layout, Action]]:
    text = str(error)
    mismatch = re.search(r"\(\d+x(\d+) and (\d+)x\d+\)", text)
    expected = re.search(r"Expected (\d+), got (\d+)|size: got (\d+),? expected (\d+)", text)
    mismatch = mismatch or re.search(r"should contain (\d+) elements not (\d+)", text)
    channels = re.search(r"to have (\d+) channels, but got (\d+)", text)
    reshaped = re.search(r"shape '\[.*?(\d+)\]' is invalid for input of size (\d+)", text)
    sizes = re.search(r"tensor a \((\d+)\) must match the size of tensor b \((\d+)\)", text)
    width = re.search(r"(?:model returns|forward returned) (\d+) numbers", text)
    layouts: list[Layout] = []
    actions: list[Action] = []
    if width:
        actions.append((action[0], int(width.group(1))))
    elif (
        isinstance(error, KeyError) and isinstance(layout, dict) and isinstance(error.args[0], str)
    ):
        layouts.append({**layout, error.args[0]: _shape_for(error.args[0])})
    elif mismatch or expected:
        numbers = [int(n) for n in (mismatch or expected).groups() if n]  # type: ignore[union-attr]
        more = (numbers[1] - numbers[0]) * (-1 if expected and expected.group(1) else 1)
        layouts += _variants(layout, lambda s: (max(s[0] + more, 1),) if len(s) == 1 else s)
        if numbers[0] == 0:  # A slice that starts beyond the end.
            layouts += _variants(layout, lambda s: (s[0] + more + 8,))
    elif channels:
        wanted, got = map(int, channels.groups())
        if got < 10:
            layouts += _variants(layout, lambda s: tuple(wanted if n == got else n for n in s))
    elif re.search(r"einsum|3D tensor", text):
        layouts += _with_a_row_for_each_action(layout, 2)
    elif reshaped or sizes:
        for number in map(int, sizes.groups()[::-1] if sizes else ()):
            layouts += _with_a_row_for_each_action(layout, number)
        numbers = list(map(int, (reshaped or sizes).groups()))  # type: ignore[union-attr]
        actions += [(action[0], number) for number in numbers if 1 < number <= 1000]
    elif "'Discrete' object" in text or "action" in text.lower():
        actions += [(kind, action[1] + action[1] % 2) for kind in ("MultiDiscrete", "Box", "Tuple")]
    return [(other, action) for other in layouts] + [(layout, other) for other in actions]


def find_spaces(keys: list[str], attempt: Callable[[Space, Space], object]) -> tuple[Space, Space]:
    """The first spaces on which `attempt` raises nothing; otherwise its most telling error."""
    layouts: list[Layout] = [(6,), *_IMAGES, {"obs": (6,)}]
    if keys:
        # First, or a model that also takes a plain Box would never run its mask.
        structured = {key: _shape_for(key) for key in keys}
        images = [{**structured, k: s} for s in _IMAGES[:4] for k in keys if structured[k]]
        layouts[:0] = [structured, *images]
    # Each candidate comes with the error that suggested it.
    queue = [(layout, ("Discrete", 5), "") for layout in layouts]
    queue += [(layouts[0], (kind, 6), "") for kind in ("Box", "MultiDiscrete", "Tuple")]
    tried: list[Any] = []
    errors: list[Exception] = []
    deadline = time.monotonic() + _MAX_SECONDS
    while queue and len(tried) < _MAX_TRIALS and time.monotonic() < deadline:
        layout, action, cause = queue.pop(0)
        if (layout, action) in tried:
            continue
        tried.append((layout, action))
        try:
            spaces = _spaces(layout, action)
            attempt(*spaces)
            return spaces
        except Exception as error:
            if is_out_of_memory(error):
                raise
            # Without its frames, which hold a whole model.
            traceback.clear_frames(error.__traceback__)
            errors.append(error)
            if str(error) != cause:
                queue[:0] = [(*idea, str(error)) for idea in _suggested_by(error, layout, action)]
    # An error that has nothing to do with shapes says more than the first one.
    telling = (e for e in errors if isinstance(e, (NotImplementedError, NameError, ImportError)))
    raise next(telling, errors[0])
