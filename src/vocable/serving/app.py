"""The routes. Requests and errors have the shapes of OpenAI's."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Mapping
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, Response
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from vocable.audio.encoding import MEDIA_TYPES
from vocable.config import respell
from vocable.console import warn
from vocable.errors import CutOffError, UserError
from vocable.models import pick_seed
from vocable.serving import connections
from vocable.serving.access import Access
from vocable.serving.config import ServeConfig, SpeechRequest, request_bytes
from vocable.serving.served import ServedModel
from vocable.serving.worker import QueueFullError, Worker

_CUT_OFF = "The model did not finish this text. Try again with another seed, or with shorter sentences."


class Refusal(HTTPException):
    def __init__(
        self, status: int, message: str, param: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, message, headers)
        self.param = param


def error_response(_: Request, error: Any) -> Response:
    status, param = getattr(error, "status_code", 500), getattr(error, "param", None)
    kind = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}.get(status)
    message = getattr(error, "detail", "The server failed. Its log has the cause.")
    content = {"error": {"message": message, "type": kind or "invalid_request_error", "param": param, "code": None}}
    headers = getattr(error, "headers", {"Connection": "close"})  # After a failure, uvicorn closes it.
    return Response(json.dumps(content), status, headers, "application/json")


async def _read_body(request: Request, max_chars: int) -> dict[str, Any]:
    body, limit = bytearray(), request_bytes(max_chars)
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise Refusal(413, f"The request is over {limit} bytes. input may have {max_chars} characters.")
        fields = json.loads(body, strict=False)  # Line breaks are often pasted in as they are.
    except (ValueError, RecursionError, ClientDisconnect):
        fields = None
    if not isinstance(fields, dict):
        raise Refusal(400, 'The body must be a JSON object in UTF-8, such as {"input": "Hello.", "voice": "ann"}.')
    return {name: value for name, value in fields.items() if value is not None}


def _checked(fields: dict[str, Any], max_chars: int, model: ServedModel) -> SpeechRequest:
    try:
        request = SpeechRequest.model_validate(respell(SpeechRequest, fields))
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0]) if fault["loc"] else None
        raise Refusal(400, f"{name or 'The request'}: {fault['msg']}.", name) from None
    for name, text in (("input", request.input), ("instructions", request.instructions or "")):
        if len(text) > max_chars:
            raise Refusal(400, f"{name} has {len(text)} characters, over the limit of {max_chars}.", name)
    try:
        return request.model_copy(update={"voice": model.voice_for(request.voice)})
    except UserError as error:
        raise Refusal(400, str(error), "voice") from None


class _SpeechResponse(Response):
    """Its status waits for the first audio, so that the model's refusals are still a 400."""

    def __init__(self, worker: Worker, request: SpeechRequest) -> None:
        self._worker, self._request, self._seed = worker, request, pick_seed(request.seed)
        self.background = None
        self.media_type = (
            "text/event-stream" if request.stream_format == "sse" else MEDIA_TYPES[request.response_format]
        )
        self.init_headers({"X-Seed": str(self._seed), "Cache-Control": "no-store", "X-Accel-Buffering": "no"})

    async def _send(self, contents: AsyncIterator[bytes], send: Send, chunked: bool) -> None:
        seed = {"X-Seed": str(self._seed)}
        try:
            content = await anext(contents, b"") if chunked else b"".join([piece async for piece in contents])
        except UserError as error:
            raise Refusal(400, str(error), "input", seed) from None
        except CutOffError as error:
            warn(f"A request with seed {self._seed} failed. {error}")
            raise Refusal(500, _CUT_OFF, "input", seed) from None
        if not chunked:
            self.headers["Content-Length"] = str(len(content))
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        # An error from here on breaks the connection, so that no client takes part of the speech for all of it.
        try:
            while content:
                async with asyncio.timeout(connections.STALLED_SECONDS):
                    await send({"type": "http.response.body", "body": content, "more_body": True})
                content = await anext(contents, b"")
            async with asyncio.timeout(connections.STALLED_SECONDS):
                await send({"type": "http.response.body", "body": b""})
        except (UserError, CutOffError, TimeoutError) as error:
            warn(f"The response with seed {self._seed} was broken off. {str(error) or 'The client stopped reading.'}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # HTTP/1.0, which some proxies speak, has no chunks, so a broken response would look whole.
        chunked = scope["http_version"] != "1.0"
        speaking = self._worker.speaking(self._request, self._seed, partial(self._worker.model.encoded, self._request))
        try:
            with scope["state"]["connection"].speaking(), speaking as contents:
                sending = asyncio.ensure_future(self._send(contents, send, chunked))
                # The body has been read, so all that can still be received is that the client left.
                leaving = asyncio.ensure_future(receive())
                try:
                    await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
                    if sending.done():
                        sending.result()
                finally:
                    sending.cancel()
                    leaving.cancel()
        except asyncio.CancelledError:  # The server is stopping, and would print this as a failure.
            return
        except QueueFullError:
            raise Refusal(429, "The queue is full. Try again shortly.", headers={"Retry-After": "1"}) from None


async def speech_response(request: Request, worker: Worker, max_chars: int) -> Response:
    """Answer a request of OpenAI's speech API."""
    fields = await _read_body(request, max_chars)
    return _SpeechResponse(worker, _checked(fields, max_chars, worker.model))


def _page() -> str:
    def read(name: str) -> str:
        return files(__package__).joinpath(name).read_text(encoding="utf-8")

    return re.sub(r'<script src="(.+?)">', lambda tag: f"<script>\n{read(tag[1])}", read("page.html"))


def make_app(worker: Worker, config: ServeConfig, access: Access) -> ASGIApp:
    model, page = worker.model, _page()
    description = model.description() | {"max_chars": config.max_chars}
    if access.local or access.key is not None:  # A path on this machine is not for all of the network.
        description["source"] = model.source

    async def admit(request: Request) -> None:
        if not access.has_key(request.headers):
            message = "The API key is missing or wrong. Send it in the header `Authorization: Bearer KEY`."
            raise Refusal(401, message, headers={"WWW-Authenticate": "Bearer"})
        if objection := access.objection(request.headers):
            raise Refusal(403, objection)

    app, api = FastAPI(openapi_url=None), APIRouter(prefix="/v1", dependencies=[Depends(admit)])
    app.add_exception_handler(HTTPException, error_response)
    app.add_exception_handler(Exception, error_response)

    @api.post("/audio/speech")
    async def speech(request: Request) -> Response:
        return await speech_response(request, worker, config.max_chars)

    @api.get("/audio/voices")
    async def voices() -> dict[str, Any]:
        return {"voices": [{"id": voice, "name": voice} for voice in model.voices]}

    @api.get("/audio/models")
    async def audio_models() -> dict[str, Any]:
        return {"models": [description]}

    @api.get("/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": model.name, "object": "model", "created": 0, "owned_by": "vocable"}]}

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "requests": worker.requests}

    @app.get("/")
    async def home() -> Response:
        return HTMLResponse(page)

    app.include_router(api)
    # Around the app and not in it, so that an allowed page can read a 500 too.
    allowing = CORSMiddleware(
        app,
        access.origins,
        allow_methods=("GET", "POST"),
        allow_headers=("*",),
        expose_headers=("X-Seed", "Retry-After"),
    )

    async def timed(scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"]["connection"].touch()
        await allowing(scope, receive, send)

    return timed
