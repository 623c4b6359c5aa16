"""What a researcher does around a running study: recruit, watch, try, back up, add images."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import cbm_jax
from cbm_jax import InputError
from cbm_jax.study.database import Database
from cbm_jax.study.job import open_study
from tests.conftest import HOSTILE
from tests.study.simulated import Simulated
from tests.support import lamps, read_csv


def finish(person):
    while person.hidden.get("stage") == "task":
        person.post(answer="two", neither=1)
    assert person.post(**{f"scs{i}": 3 for i in range(10)}) == 200
    return person


def stored(file):
    return Database(file.with_suffix(".sqlite")).log()


def test_ids_resume_and_stay_apart_from_the_answers(recruiting, serve, command):
    _, address = serve(recruiting)
    done = finish(Simulated(address).join("PROLIFIC_PID=recruit-one"))
    halfway = Simulated(address).join("PROLIFIC_PID=recruit-two")
    assert ("C1<2>" in done.page, "C1<2>" in halfway.page) == (True, False)

    again = Simulated(address)
    for link in ("", "?PROLIFIC_PID={{%25PROLIFIC_PID%25}}"):
        again.read(again.request(link))
        assert "Please use your own link" in again.page
    again.read(again.request("?PROLIFIC_PID=recruit-one"))
    assert (done.code in again.page, "Thank you" in again.page) == (True, True)
    assert len(stored(recruiting)[0]) == 2

    listed = command("study", "progress", recruiting, "--ids").split()
    assert listed == ["id", "finished", "recruit-one", "yes", "recruit-two", "no"]
    command("study", "analyse", recruiting)

    def holding(text):
        files = (path for path in recruiting.parent.rglob("*") if path.is_file())
        return {path.name for path in files if text in path.read_bytes()}

    assert holding(b"recruit-one") == {"study.ids.sqlite"}
    assert "study.ids.sqlite" not in holding(done.code.encode())
    command("study", "delete", recruiting, "--participant=recruit-two")
    assert [person["participant"] for person in stored(recruiting)[0]] == [done.code]
    assert not holding(b"recruit-two")


def test_progress_by_group(labelling, serve, command):
    _, address = serve(labelling)
    first, quiet, *_ = [Simulated(address).join() for _ in range(5)]
    finish(first)
    undecided = Simulated(address)
    undecided.read(undecided.request("?consent"))
    undecided.post(agree=1)
    with Database(labelling.with_suffix(".sqlite")).writing() as connection:
        statement = "UPDATE events SET time = '2020-01-01T00:00:00+00:00' WHERE participant = ?"
        connection.execute(statement, [quiet.code])
    text = command("study", "progress", labelling)
    assert [line.split()[-5:-1] for line in text.splitlines()[1:6]] == [
        list(counts) for counts in ("2110", "1001", "1010", "1010", "5131")
    ]
    assert "not yet in a group: 1" in text
    assert "id_parameter" in command("study", "progress", labelling, "--ids", fails=True)


def test_a_preview_keeps_nothing(recruiting, serve):
    before = recruiting.with_suffix(".sqlite").read_bytes()
    recruiting.write_text(recruiting.read_text() + '\ntexts.thanks = "New words."')
    process, address = serve(recruiting, 0, "--preview")
    person = Simulated(address).join(group="maps")
    assert person.request("map/0/0")[0] == 200
    assert "New words." in finish(person).page
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert recruiting.with_suffix(".sqlite").read_bytes() == before
    assert sorted(path.name for path in recruiting.parent.iterdir()) == [
        "study.sqlite",
        "study.toml",
    ]


def test_only_a_preview_lets_the_visitor_pick_a_group(labelling, serve):
    Simulated(serve(labelling)[1]).join(group="maps")
    assert stored(labelling)[0][0]["group"] == "suggestion"


def test_a_backup_while_people_answer_can_be_served(recruiting, serve, command, tmp_path):
    _, address = serve(recruiting)

    def take_part(number):
        return finish(Simulated(address).join(f"PROLIFIC_PID=r{number}"))

    with ThreadPoolExecutor(4) as pool:
        first = next(crowd := pool.map(take_part, range(20)))
        command("study", "backup", recruiting, f"--out={tmp_path}/copy")
    assert len(list(crowd)) == 19
    events, copy = stored(recruiting)[1], tmp_path / "copy/study.toml"
    assert stored(copy)[1] == events[: len(stored(copy)[1])]
    back = Simulated(serve(copy)[1])
    back.read(back.request("?PROLIFIC_PID=r0"))
    assert (first.code in back.page, "Thank you" in back.page) == (True, True)
    assert "exists" in command("study", "backup", recruiting, f"--out={copy.parent}", fails=True)
    assert "20 participants" in command("study", "backup", recruiting)


def test_a_header_from_anyone_but_the_proxy_is_ignored(labelling, serve):
    for flags, secure in (((), True), (["--trusted_proxy=127.0.0.2"], False)):
        visitor = Simulated(serve(labelling, 0, *flags)[1])
        visitor.cookies.clear()
        visitor.request("", X_Forwarded_Proto="https")
        assert [cookie.secure for cookie in visitor.cookies] == [secure]


@pytest.fixture
def with_images(labelling):
    photo = Image.fromarray(lamps(320).splits["test"].images[0]).resize((48, 32))
    photo.save(labelling.parent / "my photo.png")
    text = labelling.read_text().replace("samples = [3, 5]", 'split = "val"\nsamples = [1]')
    entry = f'path = "my photo.png", label = "two", concepts = {{ "{HOSTILE[1]}" = true }}'
    labelling.write_text(f"{text}\nimages = [{{ {entry} }}]")
    return labelling


def test_images_from_outside_the_test_split(with_images, lamp_run, serve, command):
    model = cbm_jax.load_model(lamp_run, mode="sequential", bottleneck="logit", seed=0)
    photo = np.asarray(Image.open(with_images.parent / "my photo.png"))
    expected = model.predict([lamps(320).splits["val"].images[1], photo])
    materials = open_study(with_images).fact("materials")
    found = materials["advisers"]["m"]["concepts"]
    np.testing.assert_allclose([found["1"], found["my photo.png"]], expected.concepts, atol=1e-6)
    assert materials["truths"]["my photo.png"] == [2, [-1, 1, -1, -1]]

    (with_images.parent / "my photo.png").unlink()  # The database is all that serving needs.
    *_, person = map(Simulated.join, map(Simulated, [serve(with_images)[1]] * 4))
    for step in range(2):
        assert [person.request(p)[0] for p in (f"image/{step}", f"map/{step}/3")] == [200, 200]
        assert "photo" not in person.page
        person.post(answer="two", neither=1)
    command("study", "analyse", with_images)
    rows = read_csv(with_images.parent / "study_analysis/decisions.csv")
    assert {row["sample"]: row["initial_suggestion"].lstrip("'") for row in rows} == {
        name: model.class_names[label]
        for name, label in zip(("1", "my photo.png"), expected.task.argmax(1), strict=True)
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("my photo", "no photo", r"no photo\.png: no such file"),
        ('label = "two"', 'label = "tow"', r"my photo\.png has the label 'tow'.*mean two"),
        ("= true", '= "often"', "true or false"),
        ("samples = [1]", "samples = [999]", "row 999, and the val split has"),
    ],
)
def test_mistakes_about_images_lose_nothing(with_images, tmp_path, old, new, message):
    before = shutil.copy(with_images.with_suffix(".sqlite"), tmp_path / "before")
    with_images.write_text(with_images.read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"study\.toml: .*{message}"):
        open_study(with_images)
    assert with_images.with_suffix(".sqlite").read_bytes() == before.read_bytes()
