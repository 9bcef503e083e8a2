"""Files as people save them give the result of clean ones, or a message that names the cause."""

import codecs
import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from migrate.codes.errors import MigrateError
from migrate.files.data import read_mapping, read_tool_table
from migrate.files.text import decode
from tests.support.cli import CLASS, IMPORTS, MODEL, migrate, needs_git, run, snapshot, write
from tests.support.old_checkpoints import copy_of
from tests.support.scripts import HEADER, cells_of, notebook

#: In cp1252, these take the bytes that are control characters in Latin-1.
WORDS = "café “Größe” … 5 €"
TEXTS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}
ENCODINGS = {
    "utf-16, crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cp1252": lambda text: text.encode("cp1252"),
    "gb18030": lambda text: text.encode("gb18030"),
}
FORMS = TEXTS | ENCODINGS

SCRIPT = f"""{HEADER}
algo = PPO({{
    "env_config": {{"name": "{WORDS}"}}, "num_workers": 2,
    "soft_horizon": True,
    "model": {{"use_lstm": True}},
}})
print("{WORDS}", algo.train()["episode_reward_mean"])
"""
CODE = {"modèle un.py": f"# {WORDS}\n{MODEL}", "train.py": SCRIPT}
DATA = {
    "réglages 1.yaml": f"""\
enable_rl_module_and_learner: false
env_config: {{name: {WORDS}}}  # {WORDS}
num_sgd_iter: 3
replay_proportion: 0.5
""",
    "runs.json": json.dumps(
        {WORDS: {"run": "PPO", "config": {"sgd_minibatch_size": 3}}}, indent="\t", ensure_ascii=False
    )
    + "\n",
    "my notes.ipynb": notebook(f"# {WORDS}\n{IMPORTS}", CLASS.replace("Net", "Noted")).decode(),
    ".gitignore": f"vieux modèle/\n# {WORDS}\nold.py\n",
}  # fmt: skip
IGNORED = {"old.py": MODEL}


def outcome(folder, files):
    write(folder, files | IGNORED)
    before = snapshot(folder)
    findings = migrate(folder, "--check").json["findings"]
    result = migrate(folder)
    findings += result.json["findings"]
    found = [(f["path"].rpartition("/")[2], f["line"], f["code"]) for f in findings]
    after = {name: (folder / name).read_bytes() for name in files}
    assert run("undo", folder).status == 0
    assert snapshot(folder) == before
    return (result.status, result.classes, found), after


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    report, files = outcome(tmp_path_factory.mktemp("clean"), CODE | DATA)
    assert report[:2] == (1, {"Net": "ported", "Noted": "ported"})
    assert {"train.py", "réglages 1.yaml"} <= {name for name, *_ in report[2]}
    unchanged = [name for name, text in (CODE | DATA).items() if files[name] == text.encode()]
    assert unchanged == [".gitignore"]
    return report, {name: data.decode() for name, data in files.items()}


@pytest.mark.parametrize("form", FORMS)
def test_same_report_and_same_rewrite(clean, tmp_path, form):
    def saved(files):
        return {
            name: text.encode() if name in CODE and form in ENCODINGS else FORMS[form](text)
            for name, text in files.items()
        }

    report, files = outcome(tmp_path / "Mes modèles (été)", saved(CODE | DATA))
    assert report == clean[0]
    assert files == saved(clean[1])


@pytest.mark.parametrize("form", ["crlf", "bom", "utf-16, crlf", "cp1252"])
def test_gitignore_with_accents(project, form):
    write(project, {".gitignore": FORMS[form](DATA[".gitignore"]), "vieux modèle/a.py": MODEL})
    assert migrate(".").json["changed_files"] == []


@pytest.mark.parametrize("form", ENCODINGS)
def test_python_that_python_cannot_read_names_its_encoding(project, form):
    write(project, {"net.py": ENCODINGS[form](CODE["modèle un.py"])})
    (finding,) = migrate(".").json["findings"]
    assert (finding["code"], "save it as UTF-8" in finding["message"]) == ("M401", True)


def test_cells_with_crlf_inside_keep_it(project):
    cells = ["!pip list \\\n  | head\n" + IMPORTS, "%%time\n" + CLASS, SCRIPT]
    for name, end in (("unix", "\n"), ("windows", "\r\n")):
        write(project / name, {"a.ipynb": notebook(*(cell.replace("\n", end) for cell in cells))})
        assert migrate(name).classes == {"Net": "ported"}
    expected = [cell.replace("\n", "\r\n") for cell in cells_of(project / "unix/a.ipynb")]
    assert cells_of(project / "windows/a.ipynb") == expected


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (b"ppo:\n\tnum_sgd_iter: 3\n", 2, "tab"),
        ("ppo:\xa0\n  num_sgd_iter: 3\n".encode(), 1, "no-break space"),
        (b"num_sgd_iter: 3\r\n\x1a", 2, "control character"),
        ("num_sgd_iter: 3\n".encode("utf-16")[:-1], 1, "not valid utf-16"),
    ],
)
def test_broken_yaml_names_the_cause_in_every_command(project, content, line, words):
    write(project, {"ppo.yaml": content})
    (finding,) = migrate(".").json["findings"]
    assert (finding["code"], finding["line"], words in finding["message"]) == ("M404", line, True)
    for command in (["verify", "."], ["doctor", "."], ["checkpoint", "old", "new"]):
        result = run(*command, "--model-config", "ppo.yaml")
        assert (result.status, "ppo.yaml" in result.err, words in result.err) == (2, True, True)


@pytest.mark.parametrize(
    ("name", "content", "line", "words"),
    [
        ("a.json", '{\n// tuned\n"lr": 1,\n"num_sgd_iter": 3}}', 2, "JSON takes no comments"),
        ("a.json", '{\n"num_sgd_iter": 3\n"lr": 1}', 3, "not valid JSON: Expecting ','"),
        ("a.ipynb", notebook("import ray", "print 'custom_model'"), 1, "not valid Python"),
        ("a.ipynb", notebook("import ray", "%time PPOTrainer(config)"), 1, "a magic"),
    ],
)
def test_broken_json_and_cells_name_the_cause(project, name, content, line, words):
    write(project, {name: content})
    (finding,) = migrate(".").json["findings"]
    assert (finding["code"], finding["line"], words in finding["message"]) == ("M404", line, True)


SETTINGS = {
    "a.yaml": f"# {WORDS}\nlr: 1e-4\nsizes:\n  - 3\n",
    "a.JSON": '{\n\t"lr": 1e-4,\n\t"sizes": [3]\n}\n',
    "a.toml": f"# {WORDS}\nlr = 1e-4\n\tsizes = [3]\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_settings_files(tmp_path, form):
    pyproject = f'[project]\ndescription = "{WORDS}"\n[tool.migrate]\nenv = "a:B"\n'
    if form == "gb18030":
        pyproject = "# " + pyproject.partition("\n")[2]
    texts = SETTINGS | {"pyproject.toml": pyproject}
    write(tmp_path, {name: FORMS[form](text) for name, text in texts.items()})
    for name in SETTINGS:
        assert read_mapping(tmp_path / name) == {"lr": 1e-4, "sizes": [3]}
    assert read_tool_table(tmp_path / "pyproject.toml") == {"env": "a:B"}


def test_a_setting_is_never_read_by_a_guessed_encoding(tmp_path):
    write(tmp_path, {"a.yaml": "env_config: {map: forêt}".encode("cp1252")})
    with pytest.raises(MigrateError, match=r"not UTF-8, so 'forêt'"):
        read_mapping(tmp_path / "a.yaml")


@given(st.binary(max_size=12), st.sampled_from([b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE]))
def test_decoding_loses_no_byte(data, mark):
    try:
        encoding, text = decode(mark + data)
    except UnicodeDecodeError as error:
        assert error.encoding.startswith(("utf-16", "utf-32"))  # noqa: PT017
    else:
        assert encoding.encode(text) == mark + data


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE])
def test_an_empty_file_is_read_without_a_warning(data, caplog):
    assert (decode(data)[1], caplog.text) == ("", "")


@needs_git
def test_diff_applies_to_each_form(project):
    files = {f"été {i}/a.yaml": save(DATA["réglages 1.yaml"]) for i, save in enumerate(FORMS.values())}  # fmt: skip
    write(project, files | {"été 1/net.py": TEXTS["crlf"](MODEL)})
    diff = migrate(".", "--diff").json["diff"].encode(errors="surrogateescape")
    migrate(".", "--out", "../copy")
    subprocess.run(["git", "apply", "-p0"], input=diff, check=True, capture_output=True)
    patched = snapshot(project)
    assert all(data == (project / "../copy" / name).read_bytes() for name, data in patched.items())


def test_the_commands_that_run_code(tmp_path, monkeypatch):
    folder = tmp_path / "Mes modèles (été)"
    source = f"# coding: cp1252\n# {WORDS}\n{MODEL}".replace("    ", "\t").replace("\n", "\r\n")
    settings = f'# {WORDS}\n[tool.migrate]\nenv = "CartPole-v1"\nmodel-config = "réglages 1.yaml"'
    files = {
        "modèle un.py": source.rstrip().encode("cp1252"),
        "pyproject.toml": ENCODINGS["utf-16, crlf"](settings),
        "réglages 1.yaml": f"max_seq_len: 7  # {WORDS}".encode("cp1252"),
    }
    write(folder, files)
    monkeypatch.chdir(folder)
    verdict = migrate(".", "--verify").verdicts["Net"]
    assert (verdict["status"], verdict["ran_with"]["model_config"]) == (
        "equivalent",
        {"max_seq_len": 7},
    )
    assert run("doctor", ".").status == 0
    assert run("checkpoint", copy_of("2.9.3", "cartpole", folder), "nouvel été").status == 0


def test_an_extension_in_capitals_is_not_passed_over_in_silence(project):
    files = {"NET.PY": MODEL, "a.JSON": DATA["runs.json"], "OTHER.PY": "", "other.YAML": "a: 1"}
    write(project, files)
    result = migrate(".")
    assert {f["path"] for f in result.json["findings"] if "rename" in f["message"]} == {
        *[*files][:2]
    }
    assert result.status == 1
