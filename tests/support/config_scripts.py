"""Composes old config scripts, and works out the settings that each had on the old stack."""

from hypothesis import strategies as st

HEADER = """\
import copy
import json

from ray import tune
from ray.rllib.algorithms.ppo import PPO, PPOConfig


def loaded(key, value):
    return json.loads(json.dumps({key: value}))


model = {"fcnet_hiddens": [5]}
c = PPOConfig().environment("CartPole-v1").rollouts(num_rollout_workers=0).training(model=model)
"""
#: Old name -> its builder method, its new name, and its value after the header.
SETTINGS = {
    "num_sgd_iter": ("training", "num_epochs", 30),
    "sgd_minibatch_size": ("training", "minibatch_size", 128),
    "num_envs_per_worker": ("rollouts", "num_envs_per_env_runner", 1),
    "kl_coeff": ("training", "kl_coeff", 0.2),
}
_SET_ANY = [
    'c["{key}"] = {value}',
    'for k, v in loaded("{key}", {value}).items():\n    if k in c:\n        c[k] = v',
    'def change(config):\n    config["{key}"] = {value}\nchange(c)',
]
SET = {
    "object": [
        *_SET_ANY,
        "c.{method}({key}={value})",
        "c = c.copy().{method}({key}={value})",
        "c.{key} = {value}",
        'setattr(c, "{key}", {value})',
        'c.update_from_dict({{"{key}": {value}}})',
        'c.update_from_dict(loaded("{key}", {value}))',
        'c.{method}(**loaded("{key}", {value}))',
        'getattr(c, "{method}")(**{{"{key}": {value}}})',
        'if hasattr(c, "{key}"):\n    c.{key} = {value}',
    ],
    "dict": [
        *_SET_ANY,
        "c.update({key}={value})",
        'c.update(loaded("{key}", {value}))',
        'c = {{**c, "{key}": {value}}}',
        "c = dict(c, {key}={value})",
        'c.update({{k: v for k, v in {{"{key}": {value}, "other": 0}}.items() if k in c}})',
    ],
}
_READ_ANY = ['c["{key}"]', 'c.get("{key}", 0)', 'c[next(iter(loaded("{key}", 0)))]']
READ = {
    "object": [*_READ_ANY, "c.{key}", 'getattr(c, "{key}")', 'c.to_dict()["{key}"]'],
    "dict": _READ_ANY,
}
#: None of these changes a setting of `c`.
IDLE = {
    "object": [
        "c = copy.deepcopy(c)",
        "other = c.copy()\nother.{method}({key}={value})",
        'model["fcnet_hiddens"] = [{value}]',
    ],
    "dict": ["c = copy.deepcopy(c)", 'other = dict(c)\nother["{key}"] = {value}'],
}
CONVERT = {
    "object": ["c = c.to_dict()"],
    "dict": ["c = PPOConfig().update_from_dict(c)", "c = PPOConfig.from_dict(c)"],
}
END = {
    "object": ["c.build()", "PPO(config=c)", 'tune.run("PPO", config=c.to_dict())'],
    "dict": ["PPO(config=c)", 'tune.Tuner("PPO", param_space=c).fit()'],
}


@st.composite
def scripts(draw):
    """A script, and its settings by their old names."""
    settings = {key: start for key, (*_, start) in SETTINGS.items()} | {"clip_param": 0.3}
    form, lines = "object", []
    for value in range(2, 2 + draw(st.integers(2, 7))):
        key = draw(st.sampled_from(list(SETTINGS)))
        ways = draw(st.sampled_from([SET, SET, SET, READ, IDLE, CONVERT]))
        line = draw(st.sampled_from(ways[form]))
        line = line.format(key=key, value=value, method=SETTINGS[key][0])
        if ways is SET:
            settings[key] = value
        elif ways is READ:
            line, settings["clip_param"] = f'c["clip_param"] = {line} / 8', settings[key] / 8
        elif ways is CONVERT:
            form = "dict" if form == "object" else "object"
        lines.append(line)
    return HEADER + "\n".join([*lines, draw(st.sampled_from(END[form])), ""]), settings
