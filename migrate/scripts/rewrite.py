"""Rewrites a project's training scripts, in memory."""

from __future__ import annotations

import re
from collections.abc import Callable

from packaging.version import Version

from migrate import codes
from migrate.configs.analysis import Analysis
from migrate.configs.rewrite.configs import ConfigRewriter
from migrate.configs.rewrite.results import rewrite_results
from migrate.configs.rewrite.script import Scripts
from migrate.configs.rewrite.tune import (
    make_checkpoint_paths_absolute,
    rename_searched_settings,
    rewrite_tune_calls,
)
from migrate.edit.import_lines import add_module_imports
from migrate.edit.imports import ImportPlan
from migrate.models.analysis.models import Models
from migrate.models.analysis.swaps import Adapter, Swaps
from migrate.models.general.files import Rewritten, lower_files
from migrate.models.port import check_output
from migrate.scripts.agents import fill_gaps
from migrate.scripts.calls import adapt_calls
from migrate.scripts.imports import follow_edits, needs_mending
from migrate.scripts.need import has_old_calls, needs_adapter
from migrate.scripts.old_version import OldVersion
from migrate.source.concrete import why_not_rewritable


def rewrite_scripts(
    analysis: Analysis,
    enabled: Callable[[str], bool],
    is_old: bool,
    others: list[str],
    stated: OldVersion | None,
    written_for: OldVersion,
) -> Rewritten:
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
            sources = project.mentioning(max(re.findall(r"\w+", name), key=len, default=""))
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

    return _with_imports(analysis, scripts, enabled, adapter)


def _with_imports(
    analysis: Analysis, scripts: Scripts, enabled: Callable[[str], bool], adapter: Adapter | None
) -> Rewritten:
    project = analysis.models.project
    contents, edited = {}, {}
    for source, script in scripts.items():
        add_module_imports(script, script.imports)
        if source.path in project.files and (text := script.render()) != source.text:
            contents[source.path], edited[source.path] = source.encode(text), script.imports
    paths = dict.fromkeys([*edited, *needs_mending(project, analysis.scripts, bool(adapter))])
    if not paths:
        return Rewritten()
    models = Models(project.with_contents(contents), why_not_rewritable)
    sources = list(filter(None, map(models.project.source, paths)))
    swaps = Swaps(models, sources, enabled, adapter)

    def amend(plan: ImportPlan) -> None:
        if plan.source.path in edited:
            follow_edits(swaps, edited[plan.source.path], plan)

    result = lower_files(swaps, sources, amend=amend)
    left = {finding.path for finding in result.findings}
    contents = {
        path: data for path, data in (contents | result.contents).items() if path not in left
    }
    check_output(project, project.with_contents(contents), contents)
    result.contents = {p: data for p, data in contents.items() if data != project[p].data}
    return result
