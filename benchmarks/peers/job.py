"""The job that the harness left in the working folder, and the frames for it.

Peers run in environments of their own, so nothing in this folder imports cliphive.
"""

import base64
import io
import json
import socket
from functools import lru_cache
from pathlib import Path

JOB = json.loads(Path("job.json").read_text())


def _loopback_only(host, *arguments, _resolve=socket.getaddrinfo, **options):
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise socket.gaierror(f"a benchmark looks up no other host, and {host!r} was asked for")
    return _resolve(host, *arguments, **options)


socket.getaddrinfo = _loopback_only


@lru_cache(maxsize=None if JOB.get("keep_frames") else 2)
def jpegs(clip):
    """The frames that cliphive sends, in base64, from one pass over the file on all cores.

    No peer keeps frames from one task to the next. With ``keep_frames``, the line above does it for them.
    """
    import av

    wanted = {round(when, 3) for when in JOB["times"]}
    width, height = JOB["size"]
    scaler, frames = av.video.reformatter.VideoReformatter(), []
    with av.open(clip) as container:
        container.streams.video[0].thread_type = "AUTO"
        for frame in container.decode(video=0):
            if round(frame.time, 3) in wanted:
                picture = scaler.reformat(frame, width, height, "rgb24", interpolation="BICUBIC").to_image()
                picture.save(encoded := io.BytesIO(), "JPEG", quality=85)
                frames.append(base64.b64encode(encoded.getvalue()).decode())
    if len(frames) != len(wanted):
        raise ValueError(f"{clip} gave {len(frames)} of {len(wanted)} frames")
    return frames
