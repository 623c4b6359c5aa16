import pytest

from cbm_jax.cli import flags
from cbm_jax.cli.commands import COMMANDS


def test_help_shows_just_a_commands_own_flags(command):
    assert all(name in command("--help") for name in COMMANDS)
    assert "--seeds" in command("run", "--help")
    assert "--seeds" not in command("report", "--help")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(command, name):
    assert command(*name.split(), "--help").startswith(COMMANDS[name].summary)


def test_a_flag_file_is_read_and_later_flags_win(tmp_path):
    (tmp_path / "flags").write_text("# A comment\n--seeds=0-2\n--epochs=3\n--remat\n")
    given = flags.parse(
        COMMANDS["run"].groups, [f"--flagfile={tmp_path}/flags", "--epochs", "4"], None
    )
    assert given == {"seeds": (0, 1, 2), "epochs": 4, "remat": True}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rnu", "Did you mean run?"),
        ("run --sedes=1", "Did you mean --seeds?"),
        ("run --epochs=many", "--epochs must be a whole number, got 'many'"),
        ("run --seeds 0 1", "Unexpected '1'"),
        ("run --data=poker", "There is no dataset or file 'poker'"),
        ("run --data=absent.csv", "Cannot read absent.csv"),
        ("run --data=cub:absent", "there is no folder"),
        ("run --flagfile=absent", "absent"),
        ("audit --out=absent", "absent is not a run folder"),
        ("inspect", "--data needs a value"),
        ("predict", "--images needs a value"),
    ],
)
def test_a_mistake_gets_one_line(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    [line] = command(*arguments.split(), fails=True).splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())
