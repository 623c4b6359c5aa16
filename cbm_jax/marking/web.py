"""The marking page's routes. They serve this machine alone, and only the images asked about."""

from __future__ import annotations

import dataclasses
import io
import secrets
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import flask
import pydantic
from PIL import Image

from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.marks import MARKED, Answer, Question, read_answers, write_answers
from data_pipelines.dataset import Dataset
from data_pipelines.images import read_image

LARGEST_REQUEST = 64 * 1024
_SIDE = 1400
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_Share = Annotated[float, pydantic.Field(ge=0, le=1)]


class _Sent(pydantic.BaseModel):
    """The boxes of a question, as they now stand. With no `kind` and no box, it is unanswered."""

    kind: Literal["marked", "not here", "cannot tell"] | None = None
    boxes: list[tuple[_Share, _Share, _Share, _Share]] = []


def make_app(
    folder: RunFolder, datasets: Mapping[str, Dataset], asked: Sequence[Question]
) -> flask.Flask:
    answers, lock = {answer.question: answer for answer in read_answers(folder)}, threading.Lock()
    questions, token = list(dict.fromkeys([*answers, *asked])), secrets.token_urlsafe()
    app = flask.Flask(__name__)
    # Another site can point its own name at this machine, and would then count as this page.
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=LARGEST_REQUEST)

    def source(number: int) -> tuple[str, Image.Image]:
        if number >= len(questions):
            flask.abort(404)
        question = questions[number]
        data = datasets[question.dataset]
        split = data.splits[question.split]
        if not split.files:
            return f"{question.split}/{question.row}", Image.fromarray(split.images[question.row])
        file = split.files[question.row]
        return file, read_image(Path(file), data.description.white_level)

    @app.before_request
    def refuse_others() -> None:
        request = flask.request
        foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
        given = request.headers.get("X-Token", "").encode()
        if (foreign and request.path != "/") or (
            request.method == "PUT" and not secrets.compare_digest(given, token.encode())
        ):
            flask.abort(403)

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    def page() -> flask.Response:
        return app.send_static_file("mark.html")

    @app.get("/questions")
    def listed() -> dict[str, object]:
        def shown(question: Question) -> dict[str, object]:
            answer = answers.get(question)
            kind, boxes = (answer.kind, answer.boxes) if answer else (None, ())
            return dataclasses.asdict(question) | {"kind": kind, "boxes": boxes}

        return {"token": token, "run": str(folder.shown), "questions": list(map(shown, questions))}

    @app.get("/image/<int:number>")
    def image(number: int) -> flask.Response:
        picture, buffer = source(number)[1], io.BytesIO()
        picture.thumbnail((_SIDE, _SIDE))
        picture.save(buffer, "jpeg", quality=92)
        return flask.Response(buffer.getvalue(), mimetype="image/jpeg")

    @app.put("/answer/<int:number>")
    def answer(number: int) -> dict[str, object]:
        try:
            sent = _Sent.model_validate_json(flask.request.get_data())
        except pydantic.ValidationError:
            flask.abort(400)
        if bool(sent.boxes) != (sent.kind == MARKED) or any(
            b[0] >= b[2] or b[1] >= b[3] for b in sent.boxes
        ):
            flask.abort(400)
        (file, picture), question = source(number), questions[number]
        with lock:
            new = {asked: own for asked, own in answers.items() if asked != question}
            if sent.kind:
                new[question] = Answer(question, sent.kind, file, picture.size, tuple(sent.boxes))
            write_answers(folder, list(new.values()))
            answers.clear()
            answers.update(new)
        return {}

    return app
