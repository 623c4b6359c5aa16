"""The study's pages. No address names a sample or a participant."""

from __future__ import annotations

import hashlib
import hmac
import secrets
from typing import Any

import flask
from flask import abort, g, request

from cbm_jax.study import wording
from cbm_jax.study.database import Database
from cbm_jax.study.journey import LONGEST_COMMENT, SORTS, Journey, Refused, Setup
from data_pipelines.generators.blackjack_rules import total
from data_pipelines.generators.decks import CARD_NAMES

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
LARGEST_REQUEST = 64 * 1024
_COOKIE_DAYS = 90


def _digest(purpose: str) -> str:
    return hashlib.sha256(f"{purpose}:{g.token}".encode()).hexdigest()


def make_app(database: Database) -> flask.Flask:
    app, setup = flask.Flask(__name__), Setup(database)
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.globals.update(
        wording=wording, total=total, card_names=CARD_NAMES, longest_comment=LONGEST_COMMENT
    )
    # Browsers share cookies between ports, so two studies on one host need two names.
    cookie = (
        "study_"
        + hashlib.sha256(database.path.name.encode() + setup.study.design.encode()).hexdigest()[:8]
    )

    @app.before_request
    def identify() -> None:
        g.token = request.cookies.get(cookie) or secrets.token_urlsafe(32)
        if request.method == "POST":
            given = request.headers.get("X-Form-Key") or request.form.get("form_key", "")
            foreign = request.headers.get("Sec-Fetch-Site", "same-origin") not in (
                "same-origin",
                "none",
            )
            if foreign or not hmac.compare_digest(given.encode(), _digest("form").encode()):
                abort(403, "This form did not come from the study, or cookies are turned off.")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        if request.endpoint in ("page", "leave") and g.token != request.cookies.get(cookie):
            response.set_cookie(
                cookie,
                g.token,
                _COOKIE_DAYS * 86400,
                httponly=True,
                samesite="Lax",
                secure=request.is_secure,
            )
        return response

    def render(journey: Journey | None, problem: str = "") -> str:
        stage = (
            journey.stage
            if journey
            else "consent"
            if problem or "consent" in request.args
            else "welcome"
        )
        return flask.render_template(
            f"{stage if stage in ('task', 'tutorial', 'survey') else 'pages'}.html",
            **(_task_view(setup, journey) if journey and stage == "task" else {}),
            stage=stage,
            study=setup.study,
            blackjack=setup.blackjack,
            journey=journey,
            form_key=_digest("form"),
            form=request.form,
            problem=problem,
        )

    @app.get("/")
    def page() -> str:
        with database.reading() as connection:
            return render(Journey.find(setup, connection, _digest("participant")))

    @app.post("/")
    def submit() -> Any:
        with database.writing() as connection:
            journey = Journey.find(setup, connection, _digest("participant"))
            try:
                if journey:
                    journey.submit(request.form)
                elif request.form.get("agree"):
                    Journey.consent(setup, connection, _digest("participant"))
                else:
                    raise Refused("You can take part only if you agree.")
            except Refused as refusal:
                return render(journey, str(refusal)), 400
        return flask.redirect("./", 303)

    @app.post("/leave")
    def leave() -> Any:
        """Frees a shared computer for the next person."""
        g.token = secrets.token_urlsafe(32)
        return flask.redirect("./", 303)

    def on_task(connection: Any, step: object) -> Journey:
        journey = Journey.find(setup, connection, _digest("participant"))
        if not journey or journey.stage != "task" or step != journey.state["step"]:
            abort(409, "This page is out of date.")
        return journey

    @app.post("/event")
    def event() -> Any:
        sent = request.get_json()
        if not isinstance(sent, dict):
            abort(400)
        with database.writing() as connection:
            journey = on_task(connection, sent.get("step"))
            try:
                journey.report(sent)
            except Refused as refusal:
                abort(400, str(refusal))
            return {"suggestion": _class_name(setup, journey.suggestion())}

    @app.get("/image/<int:step>")
    @app.get("/map/<int:step>/<int:concept>")
    def picture(step: int, concept: int | None = None) -> flask.Response:
        with database.reading() as connection:
            journey = on_task(connection, step)
        if concept is not None and journey.interface != "maps":
            abort(403)
        name = (
            f"image/{journey.row}"
            if concept is None
            else f"map/{journey.row}/{concept}/{journey.model}"
        )
        return flask.Response(database.picture(name) or abort(404), mimetype="image/jpeg")

    return app


def _class_name(setup: Setup, name: str) -> str:
    return setup.study.class_names.get(name, name.replace("_", " "))


def _task_view(setup: Setup, journey: Journey) -> dict[str, Any]:
    """Just what this participant's interface shows."""
    study, interface = setup.study, journey.interface
    concepts = [
        {
            "index": j,
            "name": study.concept_names.get(name, name.replace("_", " ")),
            "description": study.concept_descriptions.get(name),
            "own": own,
            "value": value,
        }
        for j, (name, own, value) in enumerate(
            zip(setup.materials["concepts"], *journey.concepts(), strict=True)
        )
    ]
    concepts.sort(key=lambda concept: -concept["own"])
    if interface == "three_concepts":  # The top of each group, or else the top three.
        groups = setup.materials["concept_groups"] or range(len(concepts))
        tops = {groups[concept["index"]]: concept for concept in reversed(concepts)}
        concepts = sorted([c for c in concepts if c in tops.values()][:3], key=lambda c: c["index"])
    elif journey.state["sort"] != SORTS[0]:
        concepts.reverse()
    return {
        "interface": interface,
        "suggestion": None if interface == "none" else _class_name(setup, journey.suggestion()),
        "concepts": [] if interface in ("none", "suggestion") else concepts,
        "choices": {name: _class_name(setup, name) for name in setup.choices},
    }
