"""Serving a human study, looking after it while it runs, and analysing it."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cbm_jax.config.commands import AnalyseSettings, BackupSettings, ProgressSettings, ServeSettings
from cbm_jax.study.database import Database
from cbm_jax.study.definition import Study, read_study
from cbm_jax.study.recruits import Recruits, path_beside
from cbm_jax.study.setup import check_names, schema_of
from data_pipelines.errors import InputError, import_extra, listing
from data_pipelines.files import atomic, write_text
from data_pipelines.progress import log


def _one_file(study: tuple[str, ...]) -> Path:
    if len(study) != 1:
        raise InputError(f"Name one study file, not {listing(study)}.")
    return Path(study[0])


def _database_of(file: Path) -> Database:
    """SQLite shares a file through memory, so another machine would read it torn."""
    note = file.with_suffix(".host")
    if note.exists() and (host := note.read_text().strip()) != socket.gethostname():
        raise InputError(
            f"{file} is being served from {host}, so run this command there. If that server is "
            f"no longer running, delete {note}."
        )
    return Database(file.with_suffix(".sqlite"))


@contextlib.contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def _changes(database: Database, study: Study) -> list[str]:
    before, now = Study(**database.fact("study")).design_fields(), study.design_fields()
    return [name for name in now if before[name] != now[name]]


def _reworded(database: Database, study: Study, file: Path) -> Database:
    materials = database.fact("materials")
    with _naming(file):
        check_names(study, materials["concepts"], materials["classes"], schema_of(materials))
    before = Study(**database.fact("study"))
    changed = [n for n in study.questionnaires if study.questions(n) != before.questions(n)]
    if changed and database.participants():
        database.set_fact("reworded", sorted({*changed, *(database.fact("reworded") or ())}))
    database.set_fact("study", dataclasses.asdict(study))
    return database


def _prepared(
    path: Path, study: Study, file: Path, encoder: object = None, bottleneck: object = None
) -> Database:
    from cbm_jax.study.preparation import prepare

    with _naming(file), atomic(path) as draft:
        prepare(Database.create(draft), study, file.parent, encoder, bottleneck)
    return Database(path)


def prepare_study(
    file: str | os.PathLike[str], *, encoder: object = None, bottleneck: object = None
) -> Path:
    """Makes a study's database, and returns its path.

    `cbm-jax study serve` does this itself, unless a model has a module of your own. Once the study
    is prepared, serving it needs none of your code.

    Args:
      file: The study's TOML file.
      encoder: The module, if a model was trained with one of your own.
      bottleneck: Likewise.
    """
    return open_study(Path(file), encoder, bottleneck).path


def open_study(file: Path, encoder: object = None, bottleneck: object = None) -> Database:
    """The study's database, which lies beside its file. It is prepared if it is new."""
    study, path = read_study(file), file.with_suffix(".sqlite")
    if path.exists():
        database = Database(path)
        if not (changed := _changes(database, study)):
            return _reworded(database, study, file)
        if database.participants():
            raise InputError(
                f"{file} has changed its {listing(changed)} since people took part. Put that back, "
                "or copy the file under a new name to begin a new study."
            )
    return _prepared(path, study, file, encoder, bottleneck)


def _open_preview(file: Path, path: Path) -> Database:
    """An empty copy at `path`. The real database may be in use, so it is only read."""
    study = read_study(file)
    real = _database_of(file) if file.with_suffix(".sqlite").exists() else open_study(file)
    if _changes(real, study):
        return _prepared(path, study, file)
    return _reworded(real.copy_materials_to(path), study, file)


def serve(study: tuple[str, ...], **flags: object) -> None:
    settings, file = ServeSettings.pick(flags), _one_file(study)
    for module in ("waitress", "flask"):
        import_extra(module, "study", "Serving a study")
    from cbm_jax.study import server

    if not settings.preview:
        database, note = open_study(file), file.with_suffix(".host")
        write_text(note, socket.gethostname())
        try:
            return server.run(database, settings)
        finally:
            note.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="cbm-jax-preview-") as scratch:
        return server.run(_open_preview(file, Path(scratch, f"{file.stem}.preview")), settings)


def progress(study: tuple[str, ...], **flags: object) -> str:
    from cbm_jax.study.progress import by_group, by_recruit

    database = _database_of(_one_file(study))
    return by_recruit(database) if ProgressSettings.pick(flags).ids else by_group(database)


def backup(study: tuple[str, ...], **flags: object) -> str:
    file = _one_file(study)
    database, now = _database_of(file), datetime.datetime.now(datetime.UTC)
    default = file.with_name(f"{file.stem}_backups") / f"{now:%Y-%m-%dT%H%M%SZ}"
    out = Path(BackupSettings.pick(flags).out or default)
    if out.exists():
        raise InputError(f"{out} exists, and a backup never replaces anything. Give a new --out.")
    with atomic(out) as draft:
        draft.mkdir()
        shutil.copy(file, draft)
        database.copy_to(copy := draft / database.path.name)
        # An id is stored before its participant, so in this order nobody is left without theirs.
        if recruits := Recruits.beside(database.path):
            path_beside(copy).touch(0o600)
            recruits.copy_to(path_beside(copy))
        count = len(Database(copy).participants())
    return f"Copied the study, with {count} participant{'s' * (count != 1)}, to {out}."


def analyse(study: tuple[str, ...], **flags: object) -> str:
    from cbm_jax.study.report import write_analysis

    settings, file = AnalyseSettings.pick(flags), _one_file(study)
    out = Path(settings.out or file.with_name(f"{file.stem}_analysis"))
    database = _database_of(file)
    stored = Study(**database.fact("study"))
    try:
        if not _changes(database, now := read_study(file)):
            stored = dataclasses.replace(stored, contrasts=now.contrasts)
        elif now.contrasts != stored.contrasts:
            log.warning("%s has changed in more than its contrasts, so they are not used.", file)
    except InputError as error:  # The database is enough, whatever became of the file.
        log.warning("The contrasts are those that the study was served with. %s", error)
    return f"Report: {write_analysis(database, stored, out, settings.reversal_tolerance)}"


def delete(study: tuple[str, ...], participant: str) -> str:
    """Takes the code that they were shown, or the id in their link."""
    database, name = _database_of(_one_file(study)), participant.strip()
    recruits = Recruits.beside(database.path)
    ids = recruits.by_token_hash() if recruits else {}
    found = False
    for person in database.participants():
        recruit = ids.get(person["token_hash"])
        if name.upper() == person["code"] or name == recruit:
            found = True
            database.delete(person["code"])
            if recruits and recruit:
                recruits.delete(recruit)
    for file in filter(None, (database, recruits)):
        file.purge()
    if not found:
        raise InputError(
            f"{database.path} has no participant {participant!r}. Nothing is left in it of anyone "
            "who was deleted."
        )
    return (
        f"Deleted {participant}. Run study analyse again, since earlier exports and backups still "
        "hold their data."
    )
