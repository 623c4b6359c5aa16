"""One participant's way through a study. It knows the database and nothing of the web."""

from __future__ import annotations

import datetime
import json
import re
import secrets
import sqlite3
from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from cbm_jax.study import wording
from cbm_jax.study.definition import WITH_CONTROLS, influences
from cbm_jax.study.rules import points
from cbm_jax.study.setup import Round, Setup
from data_pipelines.files import Json
from data_pipelines.generators.blackjack_rules import HIT, SURRENDER, total

LONGEST_COMMENT = 4000
SORTS = ("high_first", "low_first")
_LONGEST_DELAY = 90 * 86_400_000  # Milliseconds.
_GIVEN_UP_AFTER = datetime.timedelta(minutes=30)
_CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"


class _State(TypedDict, total=False):
    """A key is there from the stage that first needs it."""

    stage: str
    step: int
    last_form: str
    order: list[int]  # Of the rounds.
    round: int
    move: int
    edits: dict[str, float]  # By column.
    sort: str
    score: int
    result: dict[str, object]


class Refused(ValueError):
    """The request cannot be followed. The message is for the participant."""


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


def _time_of(sent: Mapping[str, object]) -> datetime.datetime:
    """A page says for how many milliseconds it held something back, as when it was offline."""
    delay = str(sent.get("delay", ""))
    held = min(int(delay), _LONGEST_DELAY) if re.fullmatch("[0-9]{1,15}", delay) else 0
    return _now() - datetime.timedelta(milliseconds=held)


def _integer(form: Mapping[str, object], name: str, least: int, most: int, problem: str) -> int:
    text = re.sub(r"\.0*$", "", str(form.get(name, "")).strip())
    if not (text.isascii() and text.isdigit() and len(text) < 9 and least <= int(text) <= most):
        raise Refused(problem)
    return int(text)


class Journey:
    """Stages run: demographics, brief, tutorial, task (and result), survey, thanks."""

    def __init__(self, setup: Setup, connection: sqlite3.Connection, row: sqlite3.Row) -> None:
        self.setup, self._connection = setup, connection
        self.code, self.group_name = row["code"], row["group_name"]
        self.state: _State = json.loads(row["state"])

    @classmethod
    def find(cls, setup: Setup, connection: sqlite3.Connection, token_hash: str) -> Journey | None:
        row = connection.execute(
            "SELECT * FROM participants WHERE token_hash = ?", [token_hash]
        ).fetchone()
        return row and cls(setup, connection, row)

    @staticmethod
    def consent(setup: Setup, connection: sqlite3.Connection, token_hash: str) -> None:
        record = [secrets.token_hex(16), _now().date().isoformat(), setup.study.text("consent")]
        connection.execute("INSERT INTO consents VALUES (?, ?, ?)", record)
        code = "".join(secrets.choice(_CODE_LETTERS) for _ in range(8))
        state = json.dumps({"stage": "demographics", "step": 0})
        connection.execute(
            "INSERT INTO participants VALUES (?, ?, NULL, ?)", [code, token_hash, state]
        )

    @property
    def stage(self) -> str:
        return self.state["stage"]

    @property
    def round(self) -> Round:
        return self.setup.materials["rounds"][self.state["order"][self.state["round"]]]

    @property
    def sample(self) -> int | str:
        """A row of the split, or the path of one of the study's own images."""
        return self.round["rows"][self.state["move"]]

    @property
    def interface(self) -> str:
        """What this participant may see now: the group's, or `none` in a first game."""
        unaided = self.setup.blackjack and self.state["round"] == 0
        return "none" if unaided else self.setup.study.group(self.group_name).interface

    @property
    def model(self) -> str:
        return self.setup.study.group(self.group_name).model

    def concepts(self) -> tuple[list[float], list[float]]:
        """The model's values, and those after this decision's interventions."""
        own = self.setup.found(self.model, self.sample)
        return own, [self.state["edits"].get(str(j), value) for j, value in enumerate(own)]

    def suggestion(self) -> str:
        return self.setup.suggestion(
            self.model, self.sample, self.state["edits"], self.state["move"]
        )

    def submit(self, form: Mapping[str, str], group: str | None = None) -> bool:
        """Takes a page's form. One from an earlier page changes nothing.

        Returns whether its answers are the ones on record. They are if the very same form comes
        again, because the reply to it was lost.
        """
        key = form.get("key", "")[:64]
        if (form.get("stage"), form.get("step")) != (self.stage, str(self.state["step"])):
            had_answers = form.get("stage") in ("demographics", "task", "survey")
            return not had_answers or (bool(key) and key == self.state.get("last_form"))
        self.state["last_form"] = key
        if self.stage == "demographics":
            self._join(form, group)
        elif self.stage == "brief":
            self.state["stage"] = "tutorial"
        elif self.stage in ("tutorial", "result"):
            self._next_round()
        elif self.stage == "task":
            self._answer(form)
        elif self.stage == "survey":
            self._survey(form)
        self._save()
        return True

    def report(self, event: Mapping[str, Json]) -> None:
        """Takes something that happened on the task page."""
        kind, key, time = event.get("kind"), event.get("key"), _time_of(event)
        if self.interface not in WITH_CONTROLS or not isinstance(key, str) or len(key) > 64:
            raise Refused("This page has no such control.")
        if kind == "sort" and event.get("order") in SORTS:
            if self._log(f"sent/{key}", kind, time, order=event["order"]):
                self.state["sort"] = event["order"]
            return self._save()
        last = len(self.setup.concepts) - 1
        concept = _integer(event, "concept", 0, last, "There is no such concept.")
        if kind == "seen":
            first = self.setup.attribute_of[concept].columns[0]
            self._log(f"seen/{self.state['step']}/{first}", kind, time, concept=first)
        elif kind == "description" or (kind == "map" and self.interface == "maps"):
            self._log(f"sent/{key}", kind, time, concept=concept)
        elif kind in ("intervention", "reset"):
            self._intervene(event, concept)
        else:
            raise Refused("This page has no such control.")
        return None

    def _intervene(self, event: Mapping[str, Json], concept: int) -> None:
        """A choice among an attribute's values sets the chosen column to 1."""
        attribute, reset = self.setup.attribute_of[concept], event["kind"] == "reset"
        (own, before), earlier, value = self.concepts(), self.state["edits"], event.get("value")
        edits = {j: v for j, v in earlier.items() if int(j) not in attribute.columns}
        if reset:
            concept = attribute.top(own)
        elif not isinstance(value, int | float) or isinstance(value, bool) or not 0 <= value <= 1:
            raise Refused("A concept's value runs from 0 to 1.")
        elif attribute.categorical and value != 1:
            raise Refused("Choose one of this concept's values.")
        else:
            values = self.setup.edited(own, before, concept, value)
            edits |= {str(j): float(values[j]) for j in attribute.columns}
        self.state["edits"] = edits
        details = {
            "concept": concept,
            "before": before[concept],
            "after": self.concepts()[1][concept],
            "reset": reset,
            "suggestion": self.suggestion(),
        }
        if event.get("unseen") is True:  # The page moved on before this suggestion could come.
            details["unseen"] = True
        if self._log(f"sent/{event['key']}", "intervention", _time_of(event), **details):
            self._save()
        else:
            self.state["edits"] = earlier

    def _join(self, form: Mapping[str, str], group: str | None) -> None:
        if (age := _integer(form, "age", 0, 120, "Please give your age in whole years.")) < 18:
            raise Refused(wording.TOO_YOUNG)
        answers: dict[str, object] = {
            "age": age,
            **{
                name: _integer(form, name, 1, 5, "Please answer every question.")
                for name in ("domain", "computing")
            },
            "gender": form.get("gender"),
        }
        if answers["gender"] not in wording.GENDERS:
            raise Refused("Please answer every question.")
        study = self.setup.study
        names = [one["name"] for one in study.groups]
        self.group_name = group if group in names else self._smallest(names)
        order = np.random.default_rng([study.seed, *self.code.encode()]).permutation(
            len(self.setup.materials["rounds"])
        )
        order = order[: study.games] if self.setup.blackjack else order
        self.state |= {
            "stage": "brief",
            "order": order.tolist(),
            "round": -1,
            "score": 0,
            "sort": SORTS[0],
        }
        self._log("demographics", "demographics", _time_of(form), **answers)

    def _smallest(self, groups: list[str]) -> str:
        """By those who have finished or are still at it, so that a drop-out's place is filled."""
        since = (_now() - _GIVEN_UP_AFTER).isoformat(timespec="milliseconds")
        query = (
            "SELECT group_name, sum(json_extract(state, '$.stage') = 'thanks' OR EXISTS ("
            "SELECT 1 FROM events WHERE participant = code AND time > ?)), count(*) "
            "FROM participants GROUP BY 1"
        )
        sizes = {name: own for name, *own in self._connection.execute(query, [since])}
        return min(groups, key=lambda name: sizes.get(name, [0, 0]))

    def _next_round(self) -> None:
        self.state["round"] += 1
        if self.state["round"] == len(self.state["order"]):
            self.state["stage"] = "survey"
        else:
            self._show(0)

    def _show(self, move: int) -> None:
        self.state |= {"stage": "task", "move": move, "edits": {}}
        suggestion = None if self.interface == "none" else self.suggestion()
        self._log(
            f"shown/{self.state['step']}",
            "shown",
            _now(),
            round=self.state["round"],
            move=move,
            sample=self.sample,
            suggestion=suggestion,
        )

    def influences(self) -> list[str]:
        return influences(self.interface)

    def _answer(self, form: Mapping[str, str]) -> None:
        answer = form.get("answer", "")
        used = [name for name in self.influences() if form.get(name)]
        if answer not in self.setup.choices:
            raise Refused("Please choose an answer.")
        if self.influences() and (not used or ("neither" in used and len(used) > 1)):
            raise Refused("Please say what influenced you. The last choice rules out the others.")
        self._connection.executemany(
            "UPDATE events SET json = json_set(json, '$.unseen', json('true')) "
            "WHERE participant = ? AND key = ? AND kind = 'intervention'",
            [(self.code, f"sent/{key}") for key in form.get("unseen", "").split()],
        )
        details = {"answer": answer, "influence": " ".join(used)}
        self._log(f"answer/{self.state['step']}", "answer", _time_of(form), **details)
        if not self.setup.blackjack:
            self.state["step"] += 1
            return self._next_round()

        game, move = self.round, self.state["move"] + (answer == HIT)
        if answer == HIT and move < len(game["rows"]):
            self.state["step"] += 1
            return self._show(move)
        player = game["player"][: 2 + move]
        won, counts = points(player, game["dealer"], answer), self.state["round"] > 0
        self._log(
            f"game/{self.state['round']}",
            "game",
            _now(),
            round=self.state["round"],
            points=won,
            counts=counts,
        )
        dealer = (
            game["dealer"][:1] if answer == SURRENDER or total(player)[0] > 21 else game["dealer"]
        )
        self.state |= {
            "stage": "result",
            "step": self.state["step"] + 1,
            "score": self.state["score"] + won * counts,
        }
        self.state["result"] = {"player": player, "dealer": dealer, "points": won, "counts": counts}
        return None

    def _survey(self, form: Mapping[str, str]) -> None:
        asked = self.setup.study.questionnaires_for(self.group_name)
        ratings = {
            name: [
                _integer(form, f"{name}{i}", 1, 5, "Please rate every statement.")
                for i in range(10)
            ]
            for name in self.setup.study.questionnaires
            if name in asked or f"{name}0" in form
        }
        comment = form.get("comment", "").replace("\r\n", "\n")
        if len(comment) > LONGEST_COMMENT:
            raise Refused(f"Please keep your comment under {LONGEST_COMMENT} characters.")
        self._log("survey", "survey", _time_of(form), **ratings, comment=comment)
        self.state["stage"] = "thanks"

    def _log(self, key: str, kind: str, time: datetime.datetime, **details: object) -> bool:
        """False if it was there already."""
        step = self.state["step"] if self.stage == "task" else None
        values = [self.code, key, time.isoformat(timespec="milliseconds"), step, kind]
        statement = "INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        return bool(self._connection.execute(statement, [*values, json.dumps(details)]).rowcount)

    def _save(self) -> None:
        values = [self.group_name, json.dumps(self.state), self.code]
        self._connection.execute(
            "UPDATE participants SET group_name = ?, state = ? WHERE code = ?", values
        )
