"""The one error taxonomy: a status, a body and a finish reason become retry, fail this call, or stop."""

import re
from collections.abc import Iterable
from typing import cast

import msgspec

from ...contracts.errors import AccessDenied, CallError, FailureKind
from ...contracts.model import Reply
from ..echoes import Hider
from ..files import is_out_of_files
from ..http import has_too_many_values, parse_retry_after
from ..secrets import hide_address, in_address, in_environment, looks_random
from .dialects import AMENDABLE, advice, amendment, refused_fields
from .providers import provider_at
from .usage import read_usage

_LONGEST_QUOTE = 300
_LONGEST_READ = 20_000
_LONGEST_PARSED = 4 * 2**20

_SHORTER = "Lower max_tokens or the number of frames, or give the server a longer context."

_WOULD_FAIL_AGAIN: tuple[tuple[str, FailureKind, str], ...] = (
    (
        "maximum context length|maximum model length|greater than max_model_len|available context size"
        "|context_length_exceeded|exceed_context_size|encoder cache size",
        "too_long",
        _SHORTER,
    ),
    (
        "roles must alternate|system (role|message)s? (is |are )?not supported",
        "roles",
        "Set fold_system = true in the model's profile.",
    ),
    (
        r"at most \d+ (image|video)",
        "refused",
        "Send fewer frames, or raise the server's --limit-mm-per-prompt.",
    ),
    (
        "cannot load local files|must be a subpath",
        "refused",
        "Start vLLM with --allowed-local-media-path above the clips, or deliver files inline.",
    ),
    ("disabled by default", "refused", "Start vLLM with --trust-request-mm-kwargs."),
    (
        "failed to apply qwen3vlprocessor",
        "refused",
        "If no video gets through, transformers is too new for this vLLM (0.28 works with 5.15.1).",
    ),
    ("greedy sampling", "refused", "Raise the temperature above 0, or use --n 1."),
    (
        "image input is not supported|not a multimodal model",
        "refused",
        "Serve a vision model (for llama-server, with its --mmproj file).",
    ),
    ("moderation|flagged|content.policy", "refused", "The provider's moderation blocked this request."),
)
"""What a server's words prove whatever the status, since a 500 can be as deterministic as a 400."""

_FILTERED = re.compile(
    r"content.?(policy|filter|management)|data_inspection_failed|inappropriate content|prohibited_content"
    r"|\b(input|prompt|request|content|image)( \w+){0,2} flagged|requires moderation|moderation_blocked"
)
_FILTER_IS_DOWN = re.compile("unavailable|overloaded|try again|internal error|timed? ?out|filter_error")
"""What is withheld is never asked again, so a filter's own failure must not pass for its verdict."""

_ERROR_TYPES = {"rate_limit_exceeded": 429, "insufficient_quota": 402, "invalid_api_key": 401}


class Failures:
    """Turns the failures of one server into errors that hold no secret."""

    def __init__(self, base_url: str, api_key: str | None, secrets: Iterable[str] = ()) -> None:
        self._base_url = hide_address(base_url)
        secrets = {*secrets, *in_address(base_url), *in_environment()}
        self.hider = Hider([api_key, *secrets])
        self.key_hider = Hider([api_key], whole=True)
        self.reply_hider = Hider([api_key, *filter(looks_random, secrets)], whole=True)
        self._provider = provider_at(base_url)
        self.listed_fields: tuple[object, ...] = ()
        """Those that the server's list of models says the model takes, if it says."""

    def refusal(self, status: int, body: bytes, retry_after: str | None = None) -> CallError | AccessDenied:
        """For an error status, or for an error object that came with status 200."""
        fields = _error_fields(body)
        error = self._classed(status, body, fields, retry_after)
        # An error inside a 200 comes after the work has begun, unless it turns the request away.
        begun = status == 200 and isinstance(error, CallError) and error.kind != "overloaded"
        if begun or fields.get("usage"):
            error.usage = read_usage(fields.get("usage"))
        return error

    def _classed(
        self, status: int, body: bytes, fields: dict[str, object], retry_after: str | None
    ) -> CallError | AccessDenied:
        words = fields.get("message") or fields.get("detail") or fields.get("title") or fields.get("error")
        if fields.get("raw"):  # what the provider behind OpenRouter said
            words = f"{words}: {fields['raw']}"
        quote = self._quote(str(words) if words else _visible_text(body))
        said = f"The model server answered {status}" + (f" ({quote})." if quote else ".")
        is_verdict = status < 500 and bool(fields)  # not a fault of the filter's, nor a gateway's page
        status = _true_status(status, fields)
        evidence = f"{words} {fields.get('type')} {fields.get('code')} {fields.get('error_type')}"
        evidence = (evidence if words else quote)[:_LONGEST_READ].lower()
        if status not in (401, 402, 429):
            if is_verdict and (reply := _reply_in(evidence, quote)):
                error = CallError(said, kind="refused", status=status)
                error.reply = reply
                return error
            for pattern, kind, fix in _WOULD_FAIL_AGAIN:
                if re.search(pattern, evidence):
                    return CallError(f"{said} {fix}", kind=kind, status=status)
        if fix := self._denial_fix(status, evidence):
            denial = AccessDenied(f"{said} {fix}")
            denial.may_be_about_request = status == 403 or "requested parameters" in evidence
            if "requested parameters" in evidence and self.listed_fields:  # it does not say which
                denial.amendment = amendment(name for name in AMENDABLE if name not in self.listed_fields)
            return denial
        if status in (400, 422) and (refused := refused_fields(evidence, fields.get("param"))):
            error = CallError(f"{said} {advice(refused)}", kind="refused", status=status)
            error.amendment = amendment(refused)
            return error
        kind, fix = self._by_status(status, evidence, is_json=bool(fields))
        return CallError(
            f"{said} {fix}", kind=kind, status=status, retry_after=parse_retry_after(retry_after)
        )

    def unreachable(self, error: BaseException) -> CallError:
        if ours := out_of_files(error):
            return ours
        while (cause := error.__cause__) and (str(cause) or not str(error)):
            error = cause
        cause = self._quote(str(error)) or type(error).__name__
        return CallError(
            f"The connection to the model server at {self._base_url} failed ({cause}). "
            "Check that it is running there.",
            kind="connection",
        )

    def unusable(self, what: str, body: bytes = b"") -> CallError:
        """For a 200 that holds no answer."""
        quote = self._quote(_visible_text(body))
        error = CallError(
            f"The model server sent {what}{f' ({quote})' if quote else ''}. "
            f"If that lasts, check its log, and that {self._base_url} is its OpenAI-compatible address.",
            kind="bad_response",
            status=200,
        )
        error.usage = read_usage(_error_fields(body).get("usage"))
        return error

    def _denial_fix(self, status: int, evidence: str) -> str | None:
        if status == 401:
            return f"Check the key in {self._provider.key_variable}."
        if status == 402:
            return "Add credit, or raise the key's limit; the same command then resumes."
        if status == 403:
            return f"Check that the key in {self._provider.key_variable} may use this model."
        if status == 404 and "requested parameters" in evidence:
            return "No provider supports all that is sent; turn require_parameters off in the profile."
        if status == 410 or (status in (400, 404) and _names_a_missing_model(status, evidence)):
            return "Check --model; a model can be listed and still be closed to this account."
        return None

    def _by_status(self, status: int, evidence: str, *, is_json: bool) -> tuple[FailureKind, str]:
        if status in (429, 529) or (status == 503 and re.search("busy|backlog|overloaded", evidence)):
            return "overloaded", "If that lasts, send fewer calls at once."
        if status in (408, 504, 524):
            return "timeout", "If that lasts, lower max_tokens, or reach the server without a proxy."
        if status == 413:
            return "refused", "Send fewer or smaller frames."
        if status in (404, 405) or 300 <= status < 400:
            # A proxy says 404, and not in JSON, while the server behind it boots.
            kind = "server_error" if status == 404 and not is_json else "refused"
            return kind, f"Check that {self._base_url} is its OpenAI-compatible address, as a rule in /v1."
        if 400 <= status < 500 and status not in (409, 425):
            return "refused", "The same request would be refused again; check the model's profile."
        return "server_error", "If that lasts, check the server's log."

    def _quote(self, words: str) -> str:
        words = self.hider.hide(words[:_LONGEST_READ])
        # Servers echo requests: their headers, their media, and presigned URLs.
        words = re.sub(r"(?i)(bearer |base64,|\?(?=[^\s?]*signature=))[^\s'\"]+", r"\1…", words)
        words = " ".join("".join(c if c.isprintable() else " " for c in words).split()).rstrip(".")
        return words if len(words) <= _LONGEST_QUOTE else words[:_LONGEST_QUOTE] + "…"


def out_of_files(error: BaseException) -> CallError | None:
    """Our own fault, if that lies behind the error. Its kind has the limiter send fewer calls at once."""
    if not is_out_of_files(error):
        return None
    return CallError(
        "This machine has too many files open to call the model server. "
        "Raise `ulimit -n`, or lower --concurrency.",
        kind="overloaded",
    )


def _reply_in(evidence: str, quote: str) -> Reply | None:
    if _FILTERED.search(evidence) and not _FILTER_IS_DOWN.search(evidence):
        return Reply(text="", finish_reason="content_filter", refusal=quote)
    if "output limit was reached" in evidence:  # OpenAI's models, when they are still thinking
        return Reply(text="", finish_reason="length")
    return None


def _names_a_missing_model(status: int, evidence: str) -> bool:
    """The 404 of a wrong address may quote the route ``/models``, which says nothing of a model."""
    pattern = "(?<!/)model|account|no endpoints" if status == 404 else "not a valid model|model_not_found"
    return re.search(pattern, evidence) is not None


def _error_fields(body: bytes) -> dict[str, object]:
    """The fields of an error in any of the servers' formats, flattened; empty when it is not JSON."""
    if len(body) > _LONGEST_PARSED or has_too_many_values(body):
        return {}
    try:
        value: object = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return {}
    fields: dict[str, object] = {}
    if isinstance(value, list):  # Gemini's
        value = next(iter(cast("list[object]", value)), None)
    for inner in ("error", "metadata", ""):
        if isinstance(value, dict):
            fields |= cast("dict[str, object]", value)
            value = fields.get(inner)
    return fields


def _true_status(status: int, fields: dict[str, object]) -> int:
    for name in ("error_type", "code", "type"):
        if named := _ERROR_TYPES.get(str(fields.get(name))):
            return named
    code = str(fields.get("code") or fields.get("status"))
    return int(code) if status == 200 and re.fullmatch("[45][0-9][0-9]", code) else status


def _visible_text(body: bytes) -> str:
    text = body[:_LONGEST_READ].decode(errors="replace")
    title = re.search(r"(?is)<title>([^<]*)</title>", text)
    return title[1] if title else re.sub(r"<[^<>]*>", " ", text)
