import re

import pytest

from cbm_jax import InputError
from cbm_jax.study.definition import read_study
from tests.support import ROOT

VALID = """
title = "T"
design = "labelling"
samples = [3, 5]
models.m = { run = "r", seed = 0 }
groups = [
  { name = "a", model = "m", interface = "concepts" },
  { name = "b", model = "m", interface = "maps" },
]
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("title", "titel", "There is no setting titel. Did you mean title?"),
        ('title = "T"', "", "title is missing."),
        ('"maps"', '"map"', "interface in entry 2 of groups cannot be 'map'. Did you mean maps?"),
        ('name = "b"', 'nme = "b"', "no setting nme in entry 2 of groups. Did you mean name?"),
        ('"b"', '"a"', "groups must not list 'a' twice."),
        ('"b", model = "m"', '"b", model = "n"', "The model of the group 'b' cannot be 'n'."),
        ('run = "r", ', "", "models.m.run is missing."),
        ("[3, 5]", '"3"', "samples must be a list."),
        ("[3, 5]", "[3, true]", "entry 2 of samples must be a whole number."),
        ("[3, 5]", "[-1]", "entry 1 of samples must be at least 0."),
        ("[3, 5]", "[3, 3]", "must not list '3' twice."),
        ("[3, 5]", "[]", "samples must list rows of the test split"),
        ("[3, 5]", "[3, 5", "line 5"),
        ("", 'images = [{ path = "a.png" }]', "label in entry 1 of images is missing."),
        ("", "games = 101", "games must be at most prepared_games."),
        ("", 'questionnaires = ["SUS"]', "entry 1 of questionnaires cannot be 'SUS'."),
        ("", 'items.scs = ["One."]', "items.scs must list at least 10."),
        ("", f"items.ssc = {['One.'] * 10}", "items.ssc cannot be 'ssc'."),
        ("", 'texts.welcom = "Hi"', "Did you mean welcome?"),
        ("", "class_names.two = 2", "class_names.two must be text in quotes."),
        ("", "recruitment.completion_code = 12", "recruitment.completion_code must be text in"),
        ("", 'recruitment.return_url = "javascript:x"', "return_url must start with https://"),
        ("", 'recruitment.id_param = "x"', "recruitment.id_param. Did you mean id_parameter?"),
        ("", 'contrasts = [{ groups = ["a"], against = ["c"] }]', "contrasts cannot be 'c'."),
    ],
)
def test_a_mistake_names_the_file_and_the_key(tmp_path, old, new, message):
    (file := tmp_path / "study.toml").write_text(VALID.replace(old, new) if old else VALID + new)
    with pytest.raises(InputError, match=rf"study\.toml: .*{re.escape(message)}"):
        read_study(file)


def test_the_examples_that_we_ship_are_valid(tmp_path):
    assert len(read_study(ROOT / "cbm_jax/study/blackjack.toml").groups) == 8
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/studies.md").read_text(), re.DOTALL)
    (file := tmp_path / "study.toml").write_text(
        "".join([blocks[2], *blocks[:2]]), "utf-8-sig", newline="\r\n"
    )
    study = read_study(file)
    assert (study.models["cbm"]["seed"], study.recruitment["id_parameter"]) == (0, "PROLIFIC_PID")
