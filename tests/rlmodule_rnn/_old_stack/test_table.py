"""A slip in a row of `old_settings.toml` would otherwise be ignored."""

from rlmodule_rnn._old_stack.table import SETTINGS, old_defaults
from rlmodule_rnn.algorithms import UPGRADED


def test_each_row_says_one_thing_of_algorithms_that_exist():
    for key, row in SETTINGS.items():
        fates = row.now, row.schedule_of, row.obsolete, row.by_hand, row.advice
        assert sum(map(bool, fates)) <= 1, key
        named = [*row.only, *row.ignored_by, *row.translated]
        assert row.advice or not (named or row.harmless or row.adapted or row.cosmetic), key
        for default in row.old_defaults:
            assert default.keys() - {"before"} == {"algorithms", "value", "why"}, key
            named += default["algorithms"]
        assert set(named) <= UPGRADED.keys(), key


def test_old_default_depends_on_the_algorithm_and_the_version():
    asked = [("PPO", "2.1"), ("DQN", "2.1"), ("PPO", "2.2"), ("PPO", "2")]
    found = [old_defaults(*one).get("rollout_fragment_length") for one in asked]
    assert found == [200, 4, None, None]
