"""Writes `docs/flags.md` from the same settings that define the flags."""

from __future__ import annotations

from cbm_jax.cli import flags
from cbm_jax.cli.commands import COMMANDS


def page() -> str:
    lines = [
        "# Commands and flags",
        "",
        "`cbm-jax COMMAND --help` prints a command's own flags, and `--flagfile=FILE` reads them",
        "from a file, one to a line. Lists take commas. A training or data flag that shows no",
        "default follows the preset. `make docs` writes this page.",
        "",
        "| Command | Does |",
        "|---|---|",
        *(f"| `{name}` | {command.summary} |" for name, command in COMMANDS.items()),
    ]
    sections: dict[str, list[str]] = {}
    for group in dict.fromkeys(group for c in COMMANDS.values() for group in c.groups):
        users = ", ".join(f"`{name}`" for name, c in COMMANDS.items() if group in c.groups)
        rows = (f"| `{flag}` | {text} |" for flag, text in flags.entries(group))
        sections.setdefault(users, []).extend(rows)
    for users, entries in sections.items():
        lines += ["", f"## {users}", "", "| Flag | Meaning |", "|---|---|", *entries]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    print(page(), end="")
