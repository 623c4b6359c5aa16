"""The study's routes. No address names a sample."""

from __future__ import annotations

import functools
import hashlib
import hmac
import importlib.resources
import io
import secrets
import sqlite3

import flask
from flask import abort, g, request
from flask.typing import ResponseReturnValue
from PIL import Image

from cbm_jax.study import views, wording
from cbm_jax.study.database import Database
from cbm_jax.study.definition import Study
from cbm_jax.study.journey import LONGEST_COMMENT, Journey, Refused
from cbm_jax.study.migrations import migrate
from cbm_jax.study.recruits import Recruits, digest, is_id
from cbm_jax.study.rules import ending
from cbm_jax.study.setup import Setup
from data_pipelines.generators.blackjack_rules import total
from data_pipelines.generators.decks import CARD_NAMES

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'self'; "
        "base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
LARGEST_REQUEST = 64 * 1024
_COOKIE_DAYS = 90
_LATE = "You had already answered that page, perhaps in another tab. Your first answer stands."


@functools.cache
def _script() -> bytes:
    """All the scripts as one module, so that a crowd's arrival is few requests."""
    root = importlib.resources.files("cbm_jax")
    own = ("outbox", "concept", "practice", "task", "pages")
    paths = ["reporting/templates/slider.js", *(f"study/scripts/{name}.js" for name in own)]
    return b"\n".join(root.joinpath(path).read_bytes() for path in paths)


def make_app(database: Database, *, preview: bool = False) -> flask.Flask:
    """In a `preview`, the visitor picks a group and needs no recruiter's link."""
    migrate(database)
    setup = Setup(Study(**database.fact("study")), database.fact("materials"))
    app, study = flask.Flask(__name__), setup.study
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.globals.update(
        setup=setup,
        study=study,
        preview=preview,
        wording=wording,
        total=total,
        ending=ending,
        card_names=CARD_NAMES,
        longest_comment=LONGEST_COMMENT,
    )
    # Browsers share cookies between ports, so two studies on one host need two names.
    cookie = "study_" + hashlib.sha256((database.path.name + study.design).encode()).hexdigest()[:8]
    id_parameter, recruits = study.recruitment.get("id_parameter"), None
    if id_parameter:
        recruits = Recruits.beside(database.path) or Recruits.create_beside(database.path)

    @app.before_request
    def identify() -> None:
        given = request.args.get(id_parameter, "").strip() if id_parameter else ""
        g.recruit = given if is_id(given) else None
        if recruits and g.recruit:
            g.token = recruits.token(g.recruit)
        else:
            g.token = request.cookies.get(cookie) or secrets.token_urlsafe(32)
        if request.method == "POST":
            key = request.headers.get("X-Form-Key") or request.form.get("form_key", "")
            own = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
            if not own or not hmac.compare_digest(key.encode(), digest("form", g.token).encode()):
                abort(403, "This form did not come from the study, or cookies are turned off.")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        # A POST from another site comes without the cookie, and must not replace it.
        may_set = request.endpoint == "page" or response.status_code == 303
        if may_set and g.token != request.cookies.get(cookie):
            response.set_cookie(
                cookie,
                g.token,
                _COOKIE_DAYS * 86400,
                httponly=True,
                samesite="Lax",
                secure=request.is_secure,
            )
        return response

    def find(connection: sqlite3.Connection) -> Journey | None:
        return Journey.find(setup, connection, digest("participant", g.token))

    def invited() -> bool:
        return bool(g.recruit or preview or not recruits)

    @functools.cache
    def size_of(sample: int | str) -> tuple[int, int]:
        return Image.open(io.BytesIO(database.picture(f"image/{sample}") or b"")).size

    def on_page(journey: Journey) -> dict[str, object]:
        return views.task(journey) | {"picture_size": size_of(journey.sample)}

    def render(journey: Journey | None, problem: str = "") -> str:
        if journey:
            stage = journey.stage
        elif "declined" in request.args:
            stage = "declined"
        elif "late" in request.args or request.form.get("stage", "consent") != "consent":
            stage, problem = "gone", ""
        elif invited():
            stage = "consent" if problem or "consent" in request.args else "welcome"
        else:
            stage = "uninvited"
        return flask.render_template(
            f"{stage if stage in ('task', 'tutorial', 'survey') else 'pages'}.html",
            **(on_page(journey) if journey and stage == "task" else {}),
            stage=stage,
            journey=journey,
            link={id_parameter: g.recruit} if g.recruit and not journey else {},
            form_key=digest("form", g.token),
            form=request.form,
            problem=problem,
        )

    @app.get("/")
    def page() -> str:
        with database.reading() as connection:
            journey = find(connection)
        return render(journey, _LATE if journey and "late" in request.args else "")

    def take(connection: sqlite3.Connection) -> bool:
        if journey := find(connection):
            return journey.submit(request.form, request.form.get("group") if preview else None)
        if not (request.form.get("agree") and invited()):
            raise Refused("You can take part only if you agree." if invited() else "")
        if recruits and g.recruit:
            recruits.add(g.recruit)  # First, so that a crash leaves nobody without their id.
        Journey.consent(setup, connection, digest("participant", g.token))
        return True

    @app.post("/")
    def submit() -> ResponseReturnValue:
        try:
            with database.writing() as connection:
                on_record = take(connection)
        except Refused as refusal:
            with database.reading() as connection:
                journey = find(connection)
            return render(journey, str(refusal)), 400
        return flask.redirect("./" if on_record else "./?late", 303)

    @app.post("/decline")
    def decline() -> ResponseReturnValue:
        """For someone who has consented, but is in no group yet."""
        with database.reading() as connection:
            journey = find(connection)
        if journey and journey.stage == "demographics":
            database.delete(journey.code)
            ids = recruits.by_token_hash() if recruits else {}
            if recruits and (recruit := ids.get(digest("participant", g.token))):
                recruits.delete(recruit)
        return flask.redirect("./?declined", 303)

    @app.post("/leave")
    def leave() -> ResponseReturnValue:
        """Frees a shared computer for the next person."""
        g.token = secrets.token_urlsafe(32)
        return flask.redirect("./", 303)

    def on_task(connection: sqlite3.Connection, step: object) -> Journey:
        journey = find(connection)
        if not journey or journey.stage != "task" or step != journey.state["step"]:
            abort(409, "This page is out of date.")
        return journey

    @app.post("/event")
    def event() -> ResponseReturnValue:
        """Takes one event, or several of one step under `events`: all of them or none."""
        sent = request.get_json()
        events = sent.get("events", [sent]) if isinstance(sent, dict) else None
        if not (isinstance(events, list) and events and all(isinstance(e, dict) for e in events)):
            abort(400)
        with database.writing() as connection:
            journey = on_task(connection, sent.get("step"))
            try:
                for one in events:
                    journey.report(one)
            except Refused as refusal:
                abort(400, str(refusal))
        return views.controls(journey)

    @app.get("/image/<int:step>")
    @app.get("/map/<int:step>/<int:concept>")
    def picture(step: int, concept: int | None = None) -> flask.Response:
        with database.reading() as connection:
            journey = on_task(connection, step)
        if concept is not None and journey.interface != "maps":
            abort(403)
        name = (
            f"image/{journey.sample}"
            if concept is None
            else f"map/{journey.sample}/{concept}/{journey.model}"
        )
        return flask.Response(database.picture(name) or abort(404), mimetype="image/jpeg")

    @app.get("/study.js")
    def script() -> flask.Response:
        return flask.Response(_script(), mimetype="text/javascript")

    return app
