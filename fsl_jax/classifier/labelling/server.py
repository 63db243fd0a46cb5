"""The page's routes, and a server for them on this machine alone."""

import collections
import io
import logging
import secrets
import shlex
import threading
from collections.abc import Callable
from typing import Any

from PIL import Image, ImageOps

from fsl_jax.classifier.labelling.job import KINDS, Job, Question
from fsl_jax.classifier.labelling.label_files import CHECK, LABELS, SKIPPED, SUPPORT
from fsl_jax.data import inputs
from fsl_jax.data.decoding import decode_with
from fsl_jax.errors import UserError, some

try:
    import flask
    import waitress
    from flask import request
except ImportError as error:
    raise UserError("The labelling page needs Flask and Waitress.\nRun: pip install '.[label]'") from error

HOST = "127.0.0.1"
# The longest side of a photo in the list, on the page, and when it is opened alone.
SIZES = {"small": 200, "large": 1600, "whole": 16_000}
THUMBNAILS = 120
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

pages = flask.Blueprint("pages", __name__)


def create_app(job: Job) -> flask.Flask:
    app = flask.Flask(__name__)
    # Another site could point a name of its own at this machine, so only these names are answered.
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=2**20, SESSION_COOKIE_SAMESITE="Strict")
    app.config.update(SECRET_KEY=secrets.token_bytes(), SESSION_COOKIE_NAME="fsl_jax", JOB=job, LOCK=threading.Lock())
    app.jinja_env.filters.update(number="{:,}".format, some=some)
    app.before_request(_refuse_other_sites)
    app.after_request(_add_headers)
    app.add_url_rule("/image", view_func=image)
    app.add_url_rule("/progress", view_func=progress)
    app.register_blueprint(pages)
    return app


def serve(job: Job, port: int, on_start: Callable[[str], None]) -> None:
    """Until Ctrl-C. `on_start` gets the page's address."""
    try:
        server: Any = waitress.create_server(create_app(job), host=HOST, port=port)
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(f"The port {port} cannot be used ({error}).\nGive another, or --port=0 for any.") from error
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns whenever thumbnails queue up.
    with job.photos:
        on_start(f"http://{HOST}:{server.effective_port}/")
        server.run()


def _job() -> Job:
    return flask.current_app.config["JOB"]


def _refuse_other_sites() -> None:
    """Browsers say which page a request comes from, and a page cannot change that."""
    own = request.host_url.rstrip("/")
    if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") or (request.origin or own) != own:
        flask.abort(403, "Other sites' pages may not use this one. Type its address into the browser.")


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(HEADERS)
    return response


def image() -> flask.Response:
    """As the model saw it, upright and over white, and in a format that every browser shows."""
    file, size = _job().photos.files.get(request.args["photo"]), SIZES.get(request.args["size"])
    if file is None or size is None:
        flask.abort(404)

    def reduced(photo: Image.Image) -> Any:
        return ImageOps.contain(photo, (size, size)) if max(photo.size) > size else photo

    [(_, decoded)] = decode_with([inputs.sample(file)], reduced)
    if isinstance(decoded, str):
        flask.abort(404, decoded)
    decoded.pixels.save(content := io.BytesIO(), "JPEG", quality=95, subsampling=0)  # type: ignore[attr-defined]
    return flask.Response(content.getvalue(), mimetype="image/jpeg")


def progress() -> dict[str, Any]:
    return {"done": _job().photos.done, "waiting": _job().waiting}


@pages.before_request
def _take_turn() -> None:
    flask.g.turn = flask.current_app.config["LOCK"].acquire()
    _job().editor.refresh()


@pages.teardown_request
def _end_turn(_: BaseException | None) -> None:
    if flask.g.pop("turn", False):
        flask.current_app.config["LOCK"].release()


@pages.errorhandler(UserError)
@pages.errorhandler(OSError)
def _explain(error: Exception) -> Any:
    if request.method == "GET":
        return flask.render_template("stopped.html", error=error), 409
    flask.flash(f"Not done: {error}"[:1000], "error")
    return _back()


@pages.context_processor
def _status() -> dict[str, Any]:
    job = _job()
    labels, latest = job.editor.labels, job.latest
    counts = collections.Counter((row.label, row.split) for row in labels.rows.values())
    return {
        "photos": job.photos,
        "done": job.photos.done,
        "problems": job.photos.problems.copy(),
        "editor": job.editor,
        "classes": labels.classes,
        "label_file": labels.folder / LABELS,
        "supports": {name: counts[name, SUPPORT] for name in (*labels.classes, SKIPPED)},
        "checked": {name: counts[name, CHECK] for name in (*labels.classes, SKIPPED)},
        "strangers": [photo for photo in labels.rows if photo not in job.photos.files],
        "evaluation": latest.evaluate() if latest and latest.check_set else None,
        "SKIPPED": SKIPPED,
    }


def _back() -> Any:
    """To the page that sent the form."""
    sender = request.referrer or ""
    return flask.redirect(sender if sender.startswith(request.host_url) else "/", 303)


@pages.get("/")
def start() -> Any:
    return flask.redirect("/label/suggested" if _job().editor.labels.classes else "/classes")


@pages.get(f"/label/<any({', '.join(KINDS)}):kind>")
def ask(kind: str) -> str:
    job = _job()
    question, batch = job.question(kind), job.batches[kind]
    place = batch.index(question) + 1 if question else 0
    return flask.render_template("label.html", kind=kind, question=question, place=place, size=len(batch), job=job)


@pages.get("/labels")
def labels() -> str:
    rows, name = _job().rows, request.args.get("name")
    shown = [(photo, row) for photo, row in reversed(list(rows.items())) if name in (None, row.label)]
    start = max(request.args.get("start", 0, int), 0)
    more = start + THUMBNAILS if len(shown) > start + THUMBNAILS else None
    return flask.render_template("labels.html", name=name, shown=shown[start : start + THUMBNAILS], more=more)


@pages.get("/labels/change")
def change() -> Any:
    if (row := _job().rows.get(photo := request.args["photo"])) is None:
        return flask.redirect("/labels")
    return flask.render_template("label.html", kind="doubted", question=Question(photo, row), place=0)


@pages.post(f"/label/<any({', '.join(KINDS)}):kind>")
def answer(kind: str) -> Any:
    form, job = request.form, _job()
    if form["photo"] not in job.photos.files:
        raise UserError("That photo is not in the pile.")
    new_class = "new_class" in form
    job.answer(kind, form["photo"], form["typed" if new_class else "label"], form["shown"], new_class)
    return flask.redirect("/labels" if "from_list" in form else f"/label/{kind}", 303)


@pages.post("/undo")
def undo() -> Any:
    kind = _job().undo(request.form["key"])
    return flask.redirect(f"/label/{kind}", 303) if kind else _back()


@pages.post("/restore")
def restore() -> Any:
    if "forget" in request.form:
        _job().editor.overwritten.clear()
    else:
        _job().editor.restore()
    return _back()


@pages.get("/classes")
def classes() -> str:
    return flask.render_template("classes.html", typed="")


@pages.post("/classes")
def add_classes() -> Any:
    editor, typed = _job().editor, request.form["names"]
    first = not editor.labels.classes
    try:
        editor.add_classes(typed.splitlines())
    except UserError as error:  # What was typed stays.
        flask.flash(f"Not done: {error}", "error")
        return flask.render_template("classes.html", typed=typed), 400
    return flask.redirect("/" if first else "/classes", 303)


@pages.post("/classes/change")
def change_class() -> Any:
    if "remove" in request.form:
        _job().editor.remove_class(request.form["old"])
    else:
        _job().editor.rename(request.form["old"], request.form["new"])
    return flask.redirect("/classes", 303)


@pages.get("/result")
def result() -> str:
    return flask.render_template("result.html", classifier=_job().classifier(), percent=_percent(request.args))


@pages.post("/result")
def save() -> Any:
    job, accept = _job(), _percent(request.form) / 100 if "review" in request.form else None
    file, answers, count = job.save(accept)
    command = ["python", "-m", "fsl_jax", "predict", f"--model={file}", *([f"--accept={accept:g}"] if accept else [])]
    rest = "" if job.photos.done == job.photos.total else " Save again once the whole pile is embedded."
    flask.flash(
        f"Saved {file}, and {count:,} answers in {answers}.{rest}\nFor new photos: {shlex.join(command)} FOLDER"
    )
    return _back()


def _percent(values: Any) -> float:
    if not 0 < (percent := values.get("percent", 95.0, float)) < 100:
        raise UserError("The accuracy must lie between 0 and 100 per cent.")
    return percent
