"""Files that could not be handled."""

from migrate.codes.rules import manual, note

UNPARSABLE = manual(
    "M401",
    "file cannot be read as Python",
    "The file is unchanged, and any model in it is not ported.",
    "Mend the file, run migrate with a Python that can parse it, or leave it out with `--exclude`.",
    example="""
    - print "ray.rllib"
    + print("ray.rllib")
    """,
)
OVER_LIMIT = manual(
    "M402",
    "file is too large or too deeply nested",
    "The limits are 2 MB for a file, and 150 levels of nesting for a file that must be rewritten.",
    "Move the models to a file of their own, or leave this one out with `--exclude`.",
    example="""
    - # table.py
    - WEIGHTS = [0.25, 0.5, ...]  # And so on, for 3 MB.
    -
    - # Run: migrate .
    + # Run: migrate . --exclude table.py
    """,
)
LINK_OUT = note(
    "M403",
    "link out of the tree",
    "migrate does not follow links that lead out of PATH.",
    "Run migrate on the link's target if it holds models.",
    example="""
    - # models is a link to ../common/models.
    - # Run: migrate .
    + # Run: migrate ../common/models
    """,
)
UNREAD_CODE = manual(
    "M404",
    "config file or notebook cell cannot be read",
    "It speaks of RLlib, and is unchanged: it does not parse, or it is the argument of a magic.",
    "Mend it or move the code to an ordinary cell, then run migrate again. Or edit it yourself.",
    example="""
      # train.ipynb
    - %time algo = PPOTrainer({"num_workers": 1})
    + %%time
    + algo = PPOTrainer({"num_workers": 1})
    """,
)
FILE_LEFT = manual(
    "M405",
    "file could not be rewritten",
    "The result would not have run, so the file is unchanged, and so are the models that inherit "
    "from one in it. The other files are migrated.",
    "If the file has an `import *` of Ray, import the names one by one and run migrate again. "
    "Otherwise please report it, and leave the file out with `--exclude`.",
    example="""
    - from ray.rllib.models.torch.gone import *
    -
      class Net(TorchModelV2, nn.Module):
    -     activation = Swish
    +     activation = nn.SiLU
    """,
)
DEPENDENCIES_LEFT = manual(
    "M406",
    "dependency file is not updated",
    "It cannot be read, or it is a lock file, so installing from it gives the old Ray.",
    "Do what the message says.",
    example="""
      # requirements.txt
    - ray[rllib]==2.9.3 --hash=sha256:0123abcd
    + ray[rllib]
    + rlmodule-rnn
    """,
)
