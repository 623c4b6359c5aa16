"""One participant's way through a study. It knows the database and nothing of the web."""

from __future__ import annotations

import datetime
import json
import secrets
import sqlite3
from collections.abc import Mapping
from typing import Any

import numpy as np

from cbm_jax.study import wording
from cbm_jax.study.database import Database
from cbm_jax.study.definition import Study
from cbm_jax.study.rules import Adviser, points
from data_pipelines.generators.blackjack_rules import BUST, HIT, SURRENDER, total

LONGEST_COMMENT = 4000
SORTS = ("high_first", "low_first")
_CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"


class Refused(ValueError):
    """The request cannot be followed. The message is for the participant."""


class Setup:
    """What is the same for all participants."""

    def __init__(self, database: Database) -> None:
        self.study, self.materials = Study(**database.fact("study")), database.fact("materials")
        self.advisers = {
            name: Adviser(stored) for name, stored in self.materials["advisers"].items()
        }
        self.blackjack, self.classes = self.study.design == "blackjack", self.materials["classes"]
        self.choices = [name for name in self.classes if not (self.blackjack and name == BUST)]


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


def _whole_number(form: Mapping[str, Any], name: str, least: int, most: int, problem: str) -> int:
    text = str(form.get(name, "")).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 9 and least <= int(text) <= most):
        raise Refused(problem)
    return int(text)


class Journey:
    """Stages run: demographics, brief, tutorial, task (and result), survey, thanks."""

    def __init__(self, setup: Setup, connection: sqlite3.Connection, row: sqlite3.Row) -> None:
        self.setup, self._connection = setup, connection
        self.code, self.group_name, self.state = (
            row["code"],
            row["group_name"],
            json.loads(row["state"]),
        )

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
    def round(self) -> dict[str, Any]:
        return self.setup.materials["rounds"][self.state["order"][self.state["round"]]]

    @property
    def row(self) -> int:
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
        own = self.setup.advisers[self.model].concepts(self.row)
        return own, [self.state["edits"].get(str(j), value) for j, value in enumerate(own)]

    def suggestion(self) -> str:
        return self.setup.classes[self.setup.advisers[self.model].suggest(self.concepts()[1])]

    def submit(self, form: Mapping[str, Any]) -> None:
        """Takes a page's form. One from an earlier page, or sent twice, changes nothing."""
        if (form.get("stage"), form.get("step")) != (self.stage, str(self.state["step"])):
            return
        if self.stage == "demographics":
            self._join(form)
        elif self.stage == "brief":
            self.state["stage"] = "tutorial"
        elif self.stage in ("tutorial", "result"):
            self._next_round()
        elif self.stage == "task":
            self._answer(form)
        elif self.stage == "survey":
            self._survey(form)
        self._save()

    def report(self, event: Mapping[str, Any]) -> None:
        """Takes something that happened on the task page."""
        kind, key, last = (
            event.get("kind"),
            event.get("key"),
            len(self.setup.materials["concepts"]) - 1,
        )
        if self.interface not in ("concepts", "maps") or not isinstance(key, str) or len(key) > 64:
            raise Refused("This page has no such control.")
        if kind == "sort" and event.get("order") in SORTS:
            if self._log(f"sent/{key}", kind, order=event["order"]):
                self.state["sort"] = event["order"]
            return self._save()
        concept = _whole_number(event, "concept", 0, last, "There is no such concept.")
        if kind == "seen":
            self._log(f"seen/{self.state['step']}/{concept}", kind, concept=concept)
        elif kind == "description":
            self._log(f"sent/{key}", kind, concept=concept)
        elif kind in ("intervention", "reset"):
            self._intervene(
                f"sent/{key}", concept, None if kind == "reset" else event.get("value", "")
            )
        else:
            raise Refused("This page has no such control.")
        return None

    def _intervene(self, key: str, concept: int, value: Any) -> None:
        if value is not None and (type(value) not in (int, float) or not 0 <= value <= 1):
            raise Refused("A concept's value runs from 0 to 1.")
        (own, current), earlier = self.concepts(), dict(self.state["edits"])
        after = self.state["edits"][str(concept)] = own[concept] if value is None else float(value)
        change = {"before": current[concept], "after": after, "reset": value is None}
        if self._log(key, "intervention", concept=concept, **change, suggestion=self.suggestion()):
            self._save()
        else:
            self.state["edits"] = earlier

    def _join(self, form: Mapping[str, Any]) -> None:
        answers: dict[str, Any] = {
            "age": _whole_number(form, "age", 18, 120, "You must be 18 or older to take part."),
            **{
                name: _whole_number(form, name, 1, 5, "Please answer every question.")
                for name in ("domain", "computing")
            },
            "gender": form.get("gender"),
        }
        if answers["gender"] not in wording.GENDERS:
            raise Refused("Please answer every question.")
        study = self.setup.study
        counts = dict(
            map(
                tuple,
                self._connection.execute(
                    "SELECT group_name, count(*) FROM participants GROUP BY 1"
                ),
            )
        )
        self.group_name = min(
            (group["name"] for group in study.groups), key=lambda name: counts.get(name, 0)
        )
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
        self._log("demographics", "demographics", **answers)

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
            round=self.state["round"],
            move=move,
            sample=self.row,
            suggestion=suggestion,
        )

    def influences(self) -> list[str]:
        """What the participant can say that an answer rested on."""
        return {"none": [], "suggestion": ["suggestion", "neither"]}.get(
            self.interface, ["suggestion", "concepts", "neither"]
        )

    def _answer(self, form: Mapping[str, Any]) -> None:
        answer, used = (
            form.get("answer", ""),
            [name for name in self.influences() if form.get(name)],
        )
        if answer not in self.setup.choices:
            raise Refused("Please choose an answer.")
        if self.influences() and (not used or ("neither" in used and len(used) > 1)):
            raise Refused("Please say what influenced you. The last choice rules out the others.")
        self._log(f"answer/{self.state['step']}", "answer", answer=answer, influence=" ".join(used))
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

    def _survey(self, form: Mapping[str, Any]) -> None:
        ratings = {
            name: [
                _whole_number(form, f"{name}{i}", 1, 5, "Please rate every statement.")
                for i in range(10)
            ]
            for name in self.setup.study.questionnaires
        }
        comment = form.get("comment", "").replace("\r\n", "\n")
        if len(comment) > LONGEST_COMMENT:
            raise Refused(f"Please keep your comment under {LONGEST_COMMENT} characters.")
        self._log("survey", "survey", **ratings, comment=comment)
        self.state["stage"] = "thanks"

    def _log(self, key: str, kind: str, **details: Any) -> bool:
        """False if it was there already."""
        step = self.state["step"] if self.stage == "task" else None
        values = [
            self.code,
            key,
            _now().isoformat(timespec="milliseconds"),
            step,
            kind,
            json.dumps(details),
        ]
        return bool(
            self._connection.execute(
                "INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", values
            ).rowcount
        )

    def _save(self) -> None:
        values = [self.group_name, json.dumps(self.state), self.code]
        self._connection.execute(
            "UPDATE participants SET group_name = ?, state = ? WHERE code = ?", values
        )
