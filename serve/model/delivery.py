"""Gives a whole video file a URL that the server can read: inline, ``file://``, or presigned."""

import base64
import importlib.util
import os
import threading
from pathlib import Path
from typing import Any

from ...contracts.errors import AccessDenied, CallError, SetupError, UnreadableClip
from ...contracts.media import ClipInfo
from ...contracts.model import Delivery
from ..environment import sources
from ..http import is_loopback

_LARGEST_INLINE = 256 * 2**20
_MEDIA_TYPES = {".mov": "video/mov", ".webm": "video/webm", ".mpg": "video/mpeg", ".mpeg": "video/mpeg"}


def check_delivery(delivery: Delivery) -> None:
    """Raise ``SetupError`` for a ``[delivery]`` table that cannot work."""
    if delivery.files != "s3":
        return
    if not delivery.bucket:
        raise SetupError('[delivery] has files = "s3" but no bucket; add bucket = "NAME".')
    # Only where a program has loaded .env itself: boto3 would pair the shell's key with the file's address.
    if sources().merged().get("AWS_ACCESS_KEY_ID") != os.environ.get("AWS_ACCESS_KEY_ID"):
        raise SetupError(
            "AWS_ENDPOINT_URL and AWS_ACCESS_KEY_ID come one from .env and one from the environment. "
            "Set them in one place."
        )
    if not importlib.util.find_spec("boto3"):
        raise SetupError("Delivery through S3 needs boto3; run `pip install '.[s3]'` in cliphive's clone.")


def check_size(delivery: Delivery, clip: ClipInfo) -> None:
    if delivery.files == "inline" and clip.size > _LARGEST_INLINE:
        raise UnreadableClip(
            f"{clip.path} is over {_LARGEST_INLINE >> 20} MiB, too large to send inline; "
            'send frames instead, or set files = "file" or "s3" under [delivery].'
        )


class FileUrls:
    """Makes the URLs by which a server gets videos. Blocking, for worker threads."""

    def __init__(self, delivery: Delivery) -> None:
        check_delivery(delivery)
        self._delivery = delivery
        self._lock = threading.Lock()
        self._store: Any = None

    def url(self, clip: ClipInfo) -> bytes:
        path = Path(clip.path)
        media_type = _MEDIA_TYPES.get(path.suffix.lower(), "video/mp4")
        if self._delivery.files == "file":
            return path.resolve().as_uri().encode()
        try:
            if self._delivery.files == "s3":
                return self._presign(clip, path, media_type).encode()
            check_size(self._delivery, clip)
            return f"data:{media_type};base64,".encode() + base64.b64encode(path.read_bytes())
        except OSError as error:
            raise UnreadableClip(f"{path} cannot be read: {error.strerror}; put it back.") from error

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    def _presign(self, clip: ClipInfo, path: Path, media_type: str) -> str:
        """Objects are named by their content, so each is uploaded once, whatever the run."""
        errors: Any = importlib.import_module("botocore.exceptions")
        place = {"Bucket": self._delivery.bucket, "Key": f"{self._delivery.prefix}{clip.sha256}{path.suffix}"}
        try:
            store = self._connect()
            try:
                store.head_object(**place)
            except errors.ClientError:
                with path.open("rb") as file:
                    store.put_object(**place, Body=file, ContentType=media_type)
            return store.generate_presigned_url("get_object", Params=place, ExpiresIn=self._delivery.expires)
        except (errors.ConnectionError, errors.HTTPClientError) as error:
            message = f"The object store cannot be reached ({error}); check endpoint_url under [delivery]."
            raise CallError(message, kind="connection") from error
        except errors.ClientError as error:
            status: int = error.response["ResponseMetadata"]["HTTPStatusCode"]
            said = f"The object store answered {status} ({error.response['Error'].get('Code')})"
            if status >= 500 or status in (408, 429):
                raise CallError(f"{said}; if that lasts, check the store.", kind="server_error") from None
            raise AccessDenied(
                f"{said}; check that the bucket {self._delivery.bucket} exists, and that the key in "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY may write to it."
            ) from None
        except (errors.BotoCoreError, ValueError) as error:
            raise AccessDenied(
                f"The object store cannot be used ({error}); check [delivery], AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY."
            ) from error

    def _connect(self) -> Any:
        with self._lock:
            if self._store is None:
                boto3: Any = importlib.import_module("boto3")
                config: Any = importlib.import_module("botocore.config")
                endpoint = self._delivery.endpoint_url
                self._store = boto3.Session().client(
                    "s3",
                    endpoint_url=endpoint,
                    region_name=self._delivery.region,
                    config=config.Config(
                        signature_version="s3v4",
                        connect_timeout=10,
                        retries={"total_max_attempts": 1},  # the caller's is the only layer of retries
                        proxies={} if endpoint and is_loopback(endpoint) else None,
                    ),
                )
            return self._store
