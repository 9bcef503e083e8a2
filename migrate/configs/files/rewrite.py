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
from migrate.edit.text import TextEditor
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.decisions import Fate, decide
from rlmodule_rnn._old_stack.results import is_gone_result, new_result_key
from rlmodule_rnn.algorithms import REMOVED, removal_message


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
    reason = classes.why_unusable((Constant(plain(value)),), config.algorithms)
    return (key, codes.CUSTOM_MODEL_CONFIG, reason) if reason else None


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
        editor = TextEditor(file.text)
        configs = [config for config in file.configs if not refusal(config, classes)]
        for config in configs if enabled(codes.CONFIG) else ():
            _rewrite(editor, config, is_free)
        for key, _ in file.stop_conditions if configs and enabled(codes.RESULT_KEYS) else ():
            if is_free(key.value) and not is_gone_result(key.value):
                _rename(editor, key, new_result_key(key.value))
        if editor.has_edits:
            yield file.path, file.encode(editor.render())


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


def _rewrite(editor: TextEditor, config: FileConfig, is_free: Callable[[str], bool]) -> None:
    for mapping in config.mappings:
        items = pairs(mapping)
        # Elsewhere, another file's settings may be merged in.
        is_whole = config.experiment and mapping is config.node and "<<" not in editor.text
        for name in filter(is_free, items):
            key, value = items[name]
            decision = decide(name, plain(value), config.algorithms, items)
            new = decision.new_name
            if name in known.SWITCHES and plain(value) is False and value.end_mark:
                _remove(editor, mapping, key, value)
            elif decision.fate is not Fate.RENAME or not (name in known.RENAMED or is_whole):
                continue
            elif name not in known.SCHEDULES or (
                is_free(new) and (new not in items or _remove(editor, mapping, *items[new]))
            ):
                _rename(editor, key, new)


def _rename(editor: TextEditor, key: ScalarNode, name: str) -> None:
    end = key.end_mark.index - bool(key.style)
    editor.replace((end - len(key.value), end), name)


def _remove(editor: TextEditor, mapping: MappingNode, key: Node, value: Node) -> bool:
    """If the item has a line of its own in a block that keeps others. Its comment stays."""
    start, end = key.start_mark.index, value.end_mark.index
    rest = re.compile(r"[ \t]*(#|\r?\n|\Z)").match(editor.text, end)
    keeps_others = any(other.value not in known.SWITCHES for other, _ in mapping.value)
    is_simple = isinstance(value, ScalarNode) and start < end and "&" not in editor.text[start:end]
    is_own = any(other is key for other, _ in mapping.value)
    if rest and is_simple and is_own and keeps_others and not mapping.flow_style:
        if editor.starts_line(start) and "\n" not in editor.text[start:end]:
            editor.remove(start, end)
            return True
    return False
