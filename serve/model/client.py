"""The client of one OpenAI-compatible server."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import anyio
import anyio.to_thread
import msgspec

from ...contracts.errors import AccessDenied, CallError, SetupError
from ...contracts.hosts import Endpoint
from ...contracts.media import Media
from ...contracts.model import (
    Attachment,
    Completion,
    Delivery,
    Load,
    Message,
    Request,
    ServerInfo,
    Usage,
)
from ...contracts.profile import Profile
from ..http import LARGEST_RESPONSE, Route, TooLarge, Unpacker, reading
from ..video.identity import unchanged
from . import bodies
from .attachments import EncodedMedia, MediaParts, Uploads, encode_file, encode_frames
from .delivery import FileUrls
from .dialects import DIALECTS, PLAIN, Dialect
from .failures import Failures, out_of_files
from .letters import LetterTokens
from .memory import Claim, Reserve, allowance
from .probes import Probes, release
from .profiles import as_served
from .providers import normal_url, provider_at
from .responses import ResponseReader
from .uploads import is_miss, send_once

if TYPE_CHECKING:
    import httpx2

    from .transport import Transport

_GENERIC = Profile()
_NO_MEDIA = EncodedMedia(MediaParts())
_HELLO = Request(purpose="probe", text="Hello.", max_tokens=1, temperature=0)


class ModelClient:
    """Implements ``contracts.model.Model``. Until ``describe`` has answered, the server counts as plain."""

    def __init__(self, endpoint: Endpoint, delivery: Delivery) -> None:
        self.last_heard = -math.inf
        self._base_url = normal_url(endpoint.base_url)
        self._api_key = (endpoint.api_key or "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise SetupError("The API key has a line break or a character that is not ASCII; copy it again.")
        self._always_stream = endpoint.silence_limit is not None
        self._provider = provider_at(self._base_url)
        self._route = Route(self._base_url)
        self._failures = Failures(self._base_url, self._api_key, endpoint.secrets)
        self._probes = Probes(self._base_url, self._api_key, self._route, self._failures)
        self._letters = LetterTokens(lambda text: self._probes.tokenize(self._asked_model, text))
        self._file_urls = FileUrls(delivery)
        self._reserve = Reserve()
        self._transport: Transport | None = None
        self._loading = anyio.Lock()
        self._model = endpoint.model
        self._server = ServerInfo()
        self._checking_names = anyio.Lock()
        self._refuses_unknown_names: bool | None = None

    async def listed(self) -> ServerInfo:
        return await self._probes.describe(self._model)

    async def describe(self) -> ServerInfo:
        server = msgspec.structs.replace(await self.listed(), amended=self._server.amended)
        if server.kind == "vllm":
            takes_lists = release(server) < (0, 31) or await self._trusts_request_settings(server)
            server = msgspec.structs.replace(server, frame_lists=takes_lists)
        self._server = server
        self._model = self._model or (server.models[0] if len(server.models) == 1 else None)
        return server

    def amend(self, amendment: Mapping[str, str]) -> None:
        self._server = msgspec.structs.replace(self._server, amended={**self._server.amended, **amendment})

    @property
    def _dialect(self) -> Dialect:
        return DIALECTS.get(self._provider.name) or DIALECTS.get(self._server.kind, PLAIN)

    @property
    def _asked_model(self) -> str:
        return self._model or next(iter(self._server.models), "")

    async def alive(self) -> bool:
        return await self._probes.alive()

    async def load(self) -> Load | None:
        return await self._probes.load()

    async def attach(self, media: Media, profile: Profile = _GENERIC) -> Attachment:
        if self._transport is None:  # now, so that its slow import is not taken for a slow server
            await self._load_transport()
        encoded = await anyio.to_thread.run_sync(self._encode, media, profile, abandon_on_cancel=True)
        encoded.session = media.spec.clip.sha256
        return encoded

    async def complete(
        self,
        request: Request,
        attachment: Attachment | None,
        profile: Profile = _GENERIC,
        *,
        n: int = 1,
        slot: int | None = None,
    ) -> Completion:
        media = cast("EncodedMedia", attachment or _NO_MEDIA)
        n = min(n, self._server.max_n) if request.temperature > 0 else 1

        async def send(form: MediaParts, on_accepted: Callable[[], None] | None = None) -> Completion:
            stream = self._always_stream or on_accepted is not None
            sent, body = self._compose(request, media, form, profile, n=n, slot=slot, stream=stream)
            answer = await self._post(body, request, n, on_accepted, media.session)
            return msgspec.structs.replace(answer, sent=sent)

        if request.top_logprobs and self._dialect.token_ids_field:
            await self._letters.learn()
        try:
            if media.named and await self._may_name(media, media.named, profile):
                uploads = media.uploads.setdefault(self._base_url, Uploads())
                return await send_once(uploads, media.full, media.named, send)
            return await send(media.full)
        except (CallError, AccessDenied) as error:
            if isinstance(error, CallError) and error.reply:
                sent = bodies.messages(request, media.texts, fold_system=profile.fold_system)
                return Completion(replies=(error.reply,), usage=error.usage or Usage(), sent=sent)
            fields = self._fields(request, profile)
            error.amendment = {name: new for name, new in error.amendment.items() if name in fields}
            raise

    def preview(self, request: Request, media: Media | None, profile: Profile, server: ServerInfo) -> bytes:
        """The body that such a server would be sent for one sample. Nothing is sent. Blocking."""
        self._server = server
        encoded = self._encode(media, profile) if media else _NO_MEDIA
        return b"".join(
            self._compose(request, encoded, encoded.full, profile, n=1, slot=None, stream=False)[1]
        )

    def _compose(
        self,
        request: Request,
        media: EncodedMedia,
        form: MediaParts,
        profile: Profile,
        *,
        n: int,
        slot: int | None,
        stream: bool,
    ) -> tuple[tuple[Message, ...], Sequence[bytes]]:
        fields = self._fields(request, profile, n=n, slot=slot, stream=stream)
        sent = bodies.messages(request, media.texts, fold_system=profile.fold_system)
        return sent, bodies.body(fields, sent, media.texts, form)

    async def aclose(self) -> None:
        self._file_urls.close()
        if self._transport:
            await self._transport.aclose()

    def _encode(self, media: Media, profile: Profile) -> EncodedMedia:
        profile = as_served(profile, self._server)
        if media.spec.file_fps is None:
            return encode_frames(media, profile, self._server)
        if not self._dialect.takes_files:
            raise CallError("This server takes no video files; send it frames instead.", kind="refused")
        clip = media.spec.clip
        with unchanged(Path(clip.path), clip.sha256):
            return encode_file(media, self._file_urls.url(clip), profile, self._server)

    def _fields(
        self, request: Request, profile: Profile, *, n: int = 1, slot: int | None = None, stream: bool = False
    ) -> dict[str, Any]:
        plain = {"model": self._asked_model} | bodies.sampling(request, n, stream=stream)
        # ``top_logprobs`` stays, for a version that does not know the field and so ignores it.
        if request.top_logprobs and (ids := self._letters.of(request.text)):
            plain[self._dialect.token_ids_field] = ids
        return self._dialect.fields(plain, profile, slot, self._server.amended)

    async def _post(
        self,
        body: Sequence[bytes],
        request: Request,
        n: int,
        on_accepted: Callable[[], None] | None = None,
        session: str = "",
    ) -> Completion:
        transport = self._transport or await self._load_transport()
        reader, cut, allowed = None, None, allowance(request, n)
        with Claim(self._reserve, allowed) as claim:
            try:
                async with transport.post(body, session) as response:
                    if on_accepted and response.is_success:
                        on_accepted()
                    reader = ResponseReader(
                        self._failures,
                        streamed="event-stream" in response.headers.get("Content-Type", ""),
                        n=n,
                        allowed=allowed,
                        status=response.status_code,
                        retry_after=None if response.is_success else response.headers.get("Retry-After"),
                    )
                    await self._receive(response, reader, claim, allowed + LARGEST_RESPONSE)
            except CallError as error:
                if reader is None:
                    raise
                cut = error
            except anyio.get_cancelled_exc_class():
                # A cancelled scope raises again at the next await, so what is whole can be recorded first.
                # Native asyncio cancellation comes only once, and must pass.
                if reader is not None and anyio.current_effective_deadline() == -math.inf:
                    with suppress(CallError, AccessDenied):
                        return self._completion(reader, CallError("It was cancelled.", kind="timeout"))
                raise
            return self._completion(reader, cut)

    async def _receive(
        self, response: "httpx2.Response", reader: ResponseReader, claim: Claim, limit: int
    ) -> None:
        """Read while that is worth it. ``limit`` is on the bytes that may come while no sample grows."""
        unpacker, patience = Unpacker(response.headers, limit), reader.patience
        try:
            with anyio.CancelScope(deadline=anyio.current_time() + patience) as scope:
                async with reading(cast("httpx2.AsyncByteStream", response.stream)) as chunks:
                    async for chunk in chunks:
                        for position, piece in enumerate(unpacker.feed(chunk)):
                            if position:  # one small chunk may unpack into very many pieces
                                await anyio.lowlevel.checkpoint()
                            if reader.feed(piece):
                                self.last_heard = anyio.current_time()
                                unpacker.renew()
                            if patience != (patience := reader.patience):
                                scope.deadline = anyio.current_time() + patience
                            await claim.grow_to(reader.held)
        except TooLarge:
            raise self._failures.unusable(f"over {limit >> 20} MiB that held no reply") from None

    def _completion(self, reader: ResponseReader, cut: CallError | None) -> Completion:
        replies, usage = reader.finish(cut)
        self.last_heard = anyio.current_time()
        return Completion(replies=replies, usage=usage, sent=(), model=reader.model)

    async def _load_transport(self) -> "Transport":
        """Importing ``openai`` takes most of a second, which the event loop must not wait for."""

        def load() -> "Transport":
            from .transport import Transport

            return Transport(self._base_url, self._api_key, self._route, self._failures)

        async with self._loading:
            if self._transport is None:
                try:
                    self._transport = await anyio.to_thread.run_sync(load, abandon_on_cancel=True)
                except OSError as error:
                    raise out_of_files(error) or error from None
            return self._transport

    async def _may_name(self, media: EncodedMedia, named: MediaParts, profile: Profile) -> bool:
        """A server that answered for a name it does not know would be answering without the clip."""
        if self._refuses_unknown_names is None:
            async with self._checking_names:
                if self._refuses_unknown_names is None:
                    _, body = self._compose(
                        _HELLO, media, named.misnamed(), profile, n=1, slot=None, stream=False
                    )
                    refusal = await self._refusal_of(body)
                    self._refuses_unknown_names = refusal is not None and is_miss(refusal)
        return self._refuses_unknown_names

    async def _refusal_of(self, body: Sequence[bytes]) -> CallError | None:
        """A passing failure proves nothing, so it is raised. A 500 is how a server meets what it lacks."""
        try:
            await self._post(body, _HELLO, 1)
        except CallError as error:
            if error.retryable and error.status != 500:
                raise
            return error
        return None

    async def _trusts_request_settings(self, server: ServerInfo) -> bool:
        """From 0.31, vLLM takes a frame list's timing only if started with a flag that no route reports."""
        if self._server.version == server.version:
            return self._server.frame_lists
        probe = self._fields(_HELLO, _GENERIC) | {
            "model": self._model if self._model in server.models else server.models[0],
            "messages": [{"role": "user", "content": _HELLO.text}],
            "media_io_kwargs": {"video": {"num_frames": -1, "fps": 1}},
        }
        refusal = await self._refusal_of([msgspec.json.encode(probe)])
        if refusal and refusal.retryable:  # the form of the frames is part of a run's condition
            raise refusal
        return refusal is None
