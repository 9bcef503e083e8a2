"""A filter that takes all envs' observations at once gives what it would one by one."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlmodule_rnn._util.statistics import RunningFilter


@given(sizes=st.lists(st.integers(1, 6), min_size=1, max_size=5), offset=st.sampled_from([0, 1e6]))
def test_each_row_is_scaled_by_all_rows_up_to_it(sizes, offset):
    rows = np.random.default_rng(len(sizes)).normal(size=(sum(sizes), 3)) * [1, 100, 0] + offset
    running = RunningFilter()
    found = [running.standardise("x", part) for part in np.split(rows, np.cumsum(sizes)[:-1])]
    expected = [np.zeros(3)] + [
        (rows[i] - rows[: i + 1].mean(0)) / (rows[: i + 1].std(0, ddof=1) + 1e-6)
        for i in range(1, len(rows))
    ]
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-6)
