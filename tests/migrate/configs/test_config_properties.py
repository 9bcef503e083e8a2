"""However a script sets, copies, loads and reads a setting, it ends with the value that it had."""

from hypothesis import Phase, given, settings

from tests.support.config_scripts import SETTINGS, scripts
from tests.support.scripts import configs_of, migrated


@settings(max_examples=60, phases=[Phase.generate])
@given(scripts())
def test_migrated_script_has_the_originals_settings(tmp_path_factory, monkeypatch, example):
    script, expected = example
    folder = tmp_path_factory.mktemp("script")
    monkeypatch.chdir(folder)
    migrated(folder, {"train.py": script})
    (config,) = configs_of()
    names = {old: new for old, (_, new, _) in SETTINGS.items()}
    assert {key: getattr(config, names.get(key, key)) for key in expected} == expected
    assert config.rl_module_spec.model_config["fcnet_hiddens"] == [5]
    assert config.num_env_runners == 0
