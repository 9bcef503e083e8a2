"""Renames the settings in config files, unless some code may look one up by its old name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from yaml import MappingNode, Node, ScalarNode

from migrate import codes
from migrate.configs.files.read import DataFile, FileConfig, child, pairs, plain
from migrate.configs.model_classes import ModelClasses
from migrate.configs.trace.values import Constant
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.decisions import Fate, decide
from rlmodule_rnn._old_stack.results import is_gone_result, new_result_key
from rlmodule_rnn.algorithms import REMOVED, TRAIN_PORTS, no_ports_message, removal_message

Edit = tuple[int, int, str]


def key_finder(texts: Sequence[str]) -> Callable[[str], bool]:
    """Whether Python code has a word as a string, an attribute, a keyword or a parameter."""

    @cache
    def is_named(key: str) -> bool:
        word = re.escape(key)
        use = re.compile(rf"""["'.]{word}\b(?!/)|[(,]\s*{word}\s*[=:,)]|^\s*{word}\s*:""", re.M)
        return any(use.search(text) for text in texts if key in text)

    return is_named


def refusal(config: FileConfig, classes: ModelClasses) -> tuple[Node, str, str] | None:
    """Why the config is left as it is, if it is: where, the code, and a message."""
    if config.algorithm in REMOVED:
        run, _ = pairs(config.experiment)["run"]
        return run, codes.REMOVED_ALGORITHM, removal_message(config.algorithm or "")
    key, value = pairs(child(config.node, "model")).get("custom_model", (None, None))
    if key is None or not plain(value):
        return None
    if config.algorithm and config.algorithm not in TRAIN_PORTS:
        return key, codes.CUSTOM_MODEL_CONFIG, no_ports_message(config.algorithm)
    named = classes.named_by((Constant(plain(value)),)).classes
    if named and all(map(classes.is_legacy, named)):
        message = f"{named[0].node.name} is not ported, so this config is left as it is"
        return key, codes.CUSTOM_MODEL_CONFIG, message
    return None


def rewrite_data_files(
    files: Sequence[DataFile],
    classes: ModelClasses,
    is_named: Callable[[str], bool],
    enabled: Callable[[str], bool],
    kept: set[str],
) -> Iterator[tuple[Path, bytes]]:
    held = kept | {key for file in files for key in _held_keys(file)}

    def is_free(key: str) -> bool:
        return key not in held and not is_named(key)

    for file in files:
        edits: set[Edit] = set()
        configs = [config for config in file.configs if not refusal(config, classes)]
        for config in configs if enabled(codes.CONFIG) else ():
            edits.update(_edits(file, config, is_free))
        for key, _ in file.stop_conditions if configs and enabled(codes.RESULT_KEYS) else ():
            if is_free(key.value) and not is_gone_result(key.value):
                edits.add(_renamed(file, key, new_result_key(key.value)))
        text = file.text
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        if edits:
            yield file.path, file.encode(text)


def _held_keys(file: DataFile) -> Iterator[str]:
    """Keys that must keep their names in every file."""
    # Interpolations, and the dotted paths of overrides and sweeps.
    yield from re.findall(r"(?:\w\.|\$\{\.*)(\w+)", file.text)
    settings = {mapping for config in file.configs for mapping in config.mappings}
    spelled = {key for mapping in settings for key, _ in pairs(mapping).values()}
    for node in file.walk(set()):
        keys = pairs(node)
        if node not in settings and (node in file.roots or child(node, "run")):
            if keys.keys() <= known.KNOWN:
                yield from keys  # It may be a few overrides, merged into a config when it runs.
        for own in ("env_config", "custom_model_config"):
            shared = pairs(child(node, own)).items()
            yield from (name for name, (key, _) in shared if key in spelled)


def _edits(file: DataFile, config: FileConfig, is_free: Callable[[str], bool]) -> Iterator[Edit]:
    for mapping in config.mappings:
        items = pairs(mapping)
        # Elsewhere, another file's settings may be merged in.
        is_whole = config.experiment and mapping is config.node and "<<" not in file.text
        for name in filter(is_free, items):
            key, value = items[name]
            decision = decide(name, plain(value), config.algorithms, items)
            new = decision.new_name
            if name in known.SWITCHES and plain(value) is False and value.end_mark:
                yield from _removed(file, mapping, key, value)
            elif decision.fate is not Fate.RENAME or not (name in known.RENAMED or is_whole):
                continue
            elif name not in known.SCHEDULES:
                yield _renamed(file, key, new)
            elif is_free(new):
                # The schedule overrode the fixed value, and now takes its place.
                removal = list(_removed(file, mapping, *items[new])) if new in items else []
                if removal or new not in items:
                    yield from (*removal, _renamed(file, key, new))


def _renamed(file: DataFile, key: ScalarNode, name: str) -> Edit:
    end = key.end_mark.index - bool(key.style)
    return end - len(key.value), end, name


def _removed(file: DataFile, mapping: MappingNode, key: Node, value: Node) -> Iterator[Edit]:
    """If the item has a line of its own in a block that keeps others. Its comment stays."""
    start, end = key.start_mark.index, value.end_mark.index
    line = file.text.rfind("\n", 0, start) + 1
    rest = re.compile(r"[ \t]*(#|\r?\n|\Z)").match(file.text, end)
    keeps_others = any(other.value not in known.SWITCHES for other, _ in mapping.value)
    is_simple = isinstance(value, ScalarNode) and start < end and "&" not in file.text[start:end]
    is_own = any(other is key for other, _ in mapping.value)
    if rest and is_simple and is_own and keeps_others and not mapping.flow_style:
        if not file.text[line:start].strip() and "\n" not in file.text[start:end]:
            yield (start, rest.start(1), "") if rest[1] == "#" else (line, rest.end(), "")
