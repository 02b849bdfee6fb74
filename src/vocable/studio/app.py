"""The studio's routes. Only its own page may call them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import cache
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated, Any, Literal

from babel import Locale
from fastapi import APIRouter, Body, FastAPI, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vocable.audio.decode import decode
from vocable.audio.encoding import pcm, wav_header
from vocable.audio.waveform import to_mono
from vocable.data.locate import AUDIO_SUFFIXES
from vocable.errors import UserError, VocableError
from vocable.files import atomic, remove
from vocable.serving.access import Access
from vocable.serving.app import Refusal, error_response, speech_response
from vocable.studio import recording
from vocable.studio.clips import Row
from vocable.studio.folder import TEXT_SUFFIXES
from vocable.studio.session import Session
from vocable.studio.voices import Run
from vocable.studio.wording import explained
from vocable.text import espeak
from vocable.text.languages import language_code

MAX_UPLOAD_BYTES = 10**9
MAX_CHARS = 4096
_MAX_REQUEST_BYTES = 16 * 10**6
"""Of all but an upload. The longest take at 192 kHz fits."""
_MAX_TEXT_CHARS = 200_000
_STALLED_SECONDS = 60
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

Text = Annotated[str, Body(embed=True, max_length=MAX_CHARS)]
OptionalText = Annotated[str | None, Body(embed=True, max_length=MAX_CHARS)]
Flag = Annotated[bool, Body(embed=True)]


@cache
def _languages() -> list[dict[str, str]]:
    """espeak-ng's, by their names in English. English has two accents, which are said differently."""
    names = Locale("en").languages
    languages = {"English (United States)": "en-us", "English (United Kingdom)": "en-gb"}
    languages |= {"Portuguese (Brazil)": "pt-br", "Spanish (Latin America)": "es-419"}
    for code in {language_code(voice) for voice in espeak.voices()} & names.keys() - {"en"}:
        try:
            espeak.voice_for(code)
        except UserError:
            continue
        languages[names[code]] = code
    return [{"name": name, "code": code} for name, code in sorted(languages.items())]


def _shown(row: Row) -> dict[str, Any]:
    fields = row.model_dump(include={"text", "duration", "doubts", "reviewed", "original_text", "left_out"})
    return fields | {"key": row.key, "file": PurePath(row.audio).name, "is_replaced": row.replaced_by is not None}


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    stream = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(stream, b""), _STALLED_SECONDS):
            yield chunk
    except (ClientDisconnect, TimeoutError):
        raise UserError("The file did not arrive whole. Try again.") from None


async def _content(request: Request) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request)])


def _recording_routes(session: Session) -> APIRouter:
    api, folder = APIRouter(), session.folder

    @api.post("/room")
    async def check_room(request: Request) -> dict[str, Any]:
        return {"room": await run_in_threadpool(recording.check_room, folder, await _content(request))}

    @api.post("/takes")
    async def add_take(
        request: Request, text: Annotated[str, Query(max_length=MAX_CHARS)], replaces: str | None = None
    ) -> dict[str, Any]:
        return _shown(await run_in_threadpool(recording.add_take, folder, await _content(request), text, replaces))

    @api.post("/prompts")
    def add_prompts(text: Annotated[str, Body(embed=True, max_length=_MAX_TEXT_CHARS)]) -> dict[str, Any]:
        return {"message": folder.add_prompts(text)}

    @api.post("/prompts/skip")
    def skip_prompt(text: Text) -> None:
        folder.skip_prompt(text)

    @api.post("/uploads")
    def begin_upload() -> dict[str, Any]:
        return {"number": folder.new_upload()}

    @api.put("/uploads/{number}")
    async def upload(request: Request, number: int, name: str) -> None:
        with atomic(folder.upload_path(number, name)) as partial, partial.open("wb") as file:
            async for chunk in _chunks(request):
                file.write(chunk)

    @api.post("/uploads/{number}/bring")
    def bring(number: int) -> None:
        session.bring(folder.upload_folder(number))

    @api.post("/uploads/{number}/discard")
    def discard_upload(number: int) -> None:
        """The copies of an upload that broke off would only fill the disk."""
        uploaded = folder.upload_folder(number)
        if not any(row.clip(folder.path).path.parent == uploaded for row in folder.clips.rows().values()):
            remove(uploaded)

    return api


def _review_routes(session: Session) -> APIRouter:
    api, folder = APIRouter(), session.folder

    @api.get("/clips")
    def clips(count: Annotated[int, Query(ge=1)] = 30, search: str = "") -> dict[str, Any]:
        """The doubtful clips, then those in use, and then those left out; the newest of each first."""
        words = search.strip().casefold()
        rows = [row for row in reversed(folder.clips.rows().values()) if words in row.text.casefold()]
        rows.sort(key=lambda row: 0 if row.is_doubtful else 1 + row.left_out)
        return {"total": len(rows), "clips": list(map(_shown, rows[:count]))}

    @api.post("/clips/{key}")
    def review(
        key: str, reviewed: Flag, text: OptionalText = None, left_out: Annotated[bool | None, Body()] = None
    ) -> dict[str, Any]:
        return _shown(recording.review(folder, key, text, left_out, reviewed))

    @api.get("/clips/{key}/audio")
    def clip_audio(key: str) -> Response:
        row = folder.clips.rows().get(key)
        if row is None or not folder.holds(row.clip(folder.path).path):
            raise Refusal(404, "That recording is not in the studio's folder.")
        samples, rate = decode(row.clip(folder.path))
        return Response(wav_header(rate, len(samples)) + pcm(to_mono(samples)), media_type="audio/wav")

    @api.post("/check")
    def check() -> None:
        session.check()

    return api


def _voice_routes(session: Session) -> APIRouter:
    api, folder = APIRouter(), session.folder

    @api.post("/train")
    def train(fresh: Flag = False) -> None:
        session.train(fresh)

    @api.get("/voices/{number}/samples/{step}")
    def sample(number: int, step: int) -> Response:
        if (path := Run(folder, number).samples().get(step)) is None:
            raise Refusal(404, "That sample is no longer there.")
        return Response(path.read_bytes(), media_type="audio/wav")

    @api.post("/voices/{number}/load")
    def load(number: int) -> None:
        session.voices.worker(number)

    @api.post("/voices/{number}/speech")
    async def speech(request: Request, number: int) -> Response:
        return await speech_response(request, await run_in_threadpool(session.voices.worker, number), MAX_CHARS)

    @api.get("/voices/{number}/downloads/{target}")
    def download(number: int, target: str) -> Response:
        name, content = Run(folder, number).download(target)
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(content, headers=headers, media_type="application/octet-stream")

    @api.get("/words")
    def words() -> list[tuple[str, str]]:
        return list(folder.words().items())

    @api.post("/words")
    def set_word(written: Text, spoken: OptionalText = None) -> None:
        folder.set_word(written, spoken)

    @api.post("/phrases")
    def set_phrase(text: Text, kept: Flag) -> None:
        folder.set_phrase(text, kept)

    return api


def _session_routes(session: Session) -> APIRouter:
    api = APIRouter()

    @api.get("/state")
    def state() -> dict[str, Any]:
        return session.state()

    @api.get("/choices")
    def choices() -> dict[str, Any]:
        suffixes = {"audio_suffixes": AUDIO_SUFFIXES, "text_suffixes": TEXT_SUFFIXES}
        limits = {"max_upload_bytes": MAX_UPLOAD_BYTES, "max_take_seconds": recording.MAX_TAKE_SECONDS}
        return {"languages": _languages(), **suffixes, **limits}

    @api.post("/voice")
    def begin(name: Annotated[str, Body(max_length=60)], language: Text) -> None:
        session.begin(name, language)

    @api.post("/jobs/{name}/cancel")
    def cancel(name: Literal["bring", "train"]) -> None:
        session.jobs[name].cancel()

    @api.post("/jobs/bring/resume")
    def resume() -> None:
        session.jobs["bring"].resume()

    return api


def _refusal(request: Request) -> Refusal | None:
    """Why a request is turned away before any of its body is read."""
    headers = request.headers
    is_foreign = headers.get("origin") not in (None, f"http://{headers.get('host')}")
    if is_foreign or Access(None, (), local=True).objection(headers):
        return Refusal(403, "Only the studio's own page may call it. Open the address that `vocable studio` printed.")
    if "transfer-encoding" in headers:
        return Refusal(411, "A request must state its length.")
    limit = MAX_UPLOAD_BYTES if request.method == "PUT" else _MAX_REQUEST_BYTES
    if int(headers.get("content-length", 0)) > limit:
        message = f"That is over {limit // 10**6:,} MB, the most that the studio takes at once. Cut it into parts."
        return Refusal(413, message, headers={"Connection": "close"})
    return None


def _explain(request: Request, error: Any) -> Response:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return error_response(request, Refusal(400, f"The {fault['loc'][-1]} cannot be used. {fault['msg']}."))
    if isinstance(error, VocableError):
        return error_response(request, Refusal(400 if isinstance(error, UserError) else 507, explained(error)))
    message = "Something went wrong in the studio. Try again. The window that started it has the details."
    return error_response(request, Refusal(500, message, headers={"Connection": "close"}))


def make_app(session: Session) -> ASGIApp:
    assets = {path.name: path for path in files(__package__).joinpath("page").iterdir()}
    assets["speech.js"] = files("vocable.serving") / "speech.js"
    app = FastAPI(openapi_url=None)
    app.add_exception_handler(HTTPException, error_response)
    for kind in (VocableError, RequestValidationError, Exception):
        app.add_exception_handler(kind, _explain)
    routes: list[Callable[[Session], APIRouter]] = [_session_routes, _recording_routes, _review_routes, _voice_routes]
    for make_routes in routes:
        app.include_router(make_routes(session), prefix="/api")

    @app.get("/{name:path}")
    def asset(name: str) -> Response:
        if (file := assets.get(name or "index.html")) is None:
            raise Refusal(404, "The studio has no such page.")
        return Response(file.read_bytes(), media_type=_MEDIA_TYPES.get(PurePath(file.name).suffix))

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope)
        refusal = _refusal(request)
        with scope["state"]["connection"].speaking():  # An upload may take longer than an idle client is given.
            await (error_response(request, refusal) if refusal else app)(scope, receive, send_with_headers)

    return guarded
