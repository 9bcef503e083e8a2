"""Every rewrite and finding, under a code that never changes its meaning."""

# ruff: noqa: F403
from migrate.codes.classes import *
from migrate.codes.configs import *
from migrate.codes.diagnoses import *
from migrate.codes.files import *
from migrate.codes.notes import *
from migrate.codes.refusals import *
from migrate.codes.rewrites import *
from migrate.codes.rules import RULES as RULES
from migrate.codes.rules import Finding as Finding
from migrate.codes.rules import Level as Level
from migrate.codes.rules import Rule as Rule
