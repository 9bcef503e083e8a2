"""Rewrites a project's training scripts, in memory."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from packaging.version import Version

from migrate import codes
from migrate.codes import Finding
from migrate.configs.analysis import Analysis
from migrate.configs.rewrite.configs import ConfigRewriter
from migrate.configs.rewrite.imports import add_plain_imports, mend_imports, needs_mending
from migrate.configs.rewrite.results import rewrite_results
from migrate.configs.rewrite.script import Scripts
from migrate.configs.rewrite.tune import (
    make_checkpoint_paths_absolute,
    rename_searched_settings,
    rewrite_tune_calls,
)
from migrate.models.analysis.models import Models
from migrate.models.analysis.swaps import Adapter
from migrate.models.general.emitter import why_not_rewritable
from migrate.models.port import check_output, loaded
from migrate.scripts.agents import fill_gaps
from migrate.scripts.calls import adapt_calls
from migrate.scripts.need import has_old_calls, needs_adapter
from migrate.scripts.old_version import OldVersion


def rewrite_scripts(
    analysis: Analysis,
    enabled: Callable[[str], bool],
    is_old: bool,
    others: list[str],
    stated: OldVersion | None,
    written_for: OldVersion,
) -> tuple[dict[Path, bytes], list[Finding]]:
    """`is_old` says that there are signs of the old stack outside the scripts."""
    project, trace = analysis.models.project, analysis.trace
    scripts = Scripts(project)
    is_surely_old = bool(analysis.scripts) and has_old_calls(analysis, stated)
    is_old = is_old or is_surely_old or analysis.shows_old_stack
    version = None
    was_migrated = any(group.is_upgraded for group in analysis.groups) or (
        analysis.classes.has_ports and not analysis.has_new_configs
    )
    if (is_old or was_migrated) and enabled(codes.ADAPTER) and enabled(codes.CONFIG):
        if needs_adapter(analysis, others, written_for.number):
            version = written_for.number
    rewriter = ConfigRewriter(trace, analysis.classes, scripts, is_old, is_surely_old, version)
    if enabled(codes.CONFIG):

        def count_name(name: str) -> int:
            quoted = re.compile(rf"""["']{re.escape(name)}["']""")
            paths = project.mentions.of(max(re.findall(r"\w+", name), key=len, default=""))
            sources = filter(None, map(project.source, paths))
            in_code = sum(len(quoted.findall(source.text)) for source in sources)
            return in_code + sum(name in text for text in others)

        rewriter.run(analysis.groups, count_name)
        rename_searched_settings(trace, scripts)
    adapter = None
    if version:
        plain = rewriter.plain | analysis.without_old_configs(rewriter.upgraded)
        adapt_calls(analysis, scripts, plain, version)
        with_old_gym = version != "2" and Version(version) < Version("2.3")
        adapter = Adapter(with_old_gym, frozenset(source.path for source in plain))
    if enabled(codes.AGENTS) and is_old and not adapter:
        fill_gaps(analysis.models, scripts)
    if enabled(codes.RESULT_KEYS) and not adapter:
        rewrite_results(trace, scripts, is_old)
    if enabled(codes.TUNE_ARGUMENTS) and analysis.scripts:
        rewrite_tune_calls(trace, scripts)
        if is_old and not adapter:
            make_checkpoint_paths_absolute(trace, scripts)

    contents, edited = {}, {}
    for source, script in scripts.items():
        add_plain_imports(script)
        if source.path in project.files and (text := script.render()) != source.text:
            contents[source.path], edited[source.path] = source.encode(text), script
    findings: list[Finding] = []
    if paths := list(
        dict.fromkeys([*edited, *needs_mending(project, analysis.scripts, bool(adapter))])
    ):
        models = Models(project.with_contents(contents), why_not_rewritable)
        for path, outcome in mend_imports(models, paths, edited, enabled, adapter):
            if isinstance(outcome, Finding):
                findings.append(outcome)
                contents.pop(path, None)
            else:
                contents[path] = outcome
    after = project.with_contents(contents)
    check_output(project, after, contents)
    return {p: data for p, data in contents.items() if data != loaded(project, p).data}, findings
