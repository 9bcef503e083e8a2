"""Masked LSTMs, wrappers and classes with two parents come out in the direct form, and equal."""

import pytest
from hypothesis import given, settings

from tests.support import masked_idioms as idioms
from tests.support.forms import assert_forms_are_equal, ported


@settings(max_examples=25)
@given(composed=idioms.masked_lstms())
@pytest.mark.slow
def test_masked_lstms(tmp_path_factory, composed):
    assert_forms_are_equal(tmp_path_factory, composed)


@settings(max_examples=15)
@given(composed=idioms.wrappers())
def test_models_that_wrap_or_extend_another(tmp_path_factory, composed):
    assert_forms_are_equal(tmp_path_factory, composed)


@pytest.mark.parametrize("name", idioms.TWO_PARENTS)
def test_two_parents_with_constructors(tmp_path_factory, name):
    assert_forms_are_equal(tmp_path_factory, idioms.TWO_PARENTS[name])


@pytest.mark.parametrize("call", [0, 3, 4, 5])
def test_a_masked_lstm_keeps_its_time_axis_from_the_batch_to_the_logits(project, call):
    parts = idioms.READS[call % 4], idioms.CALLS[call], idioms.CORES[0], idioms.MASKINGS[call % 4]
    ported(project, idioms.masked_lstm(*parts).source, name="Model")
    text = (project / "net.py").read_text().partition("class Model")[2]
    old = ("fold_time", "add_time", "reshape", "view", "seq_lens", "forward_rnn", "time_major")
    assert [word for word in old if word in text] == []
    assert 'Columns.STATE_OUT: {"h": ' in text
