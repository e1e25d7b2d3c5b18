"""The work that no client can avoid: decoding what the frames depend on, and the server's own."""

import io
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import av
import httpx
from av.video.reformatter import VideoReformatter
from PIL import Image

from cliphive.contracts.media import Media, MediaSpec
from cliphive.contracts.model import Request, ServerInfo
from cliphive.contracts.profile import Profile
from cliphive.serve.model import bodies
from cliphive.serve.model.attachments import encode_frames
from cliphive.serve.video import probe_media
from tools import vllm_cpu

from .harness import BenchmarkError, Sample, Work

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
CLIPS_AT_ONCE = 2
"""Of 1 to 4, this cost the server least."""


def decode(clips: Sequence[Path], sent: dict[str, Any]) -> tuple[Sample, list[list[bytes]]]:
    """A thread for each core, and a clip for each thread. Gives what it took, and each clip's JPEGs."""
    with ThreadPoolExecutor(CORES) as threads:
        done = list(threads.map(partial(_decode, times=sent["times"], size=sent["size"]), clips))
    jpegs, decoding, encoding = zip(*done, strict=True)
    return {"cpu": sum(decoding), "jpeg_cpu": sum(encoding)}, list(jpegs)


def _decode(clip: Path, times: Sequence[float], size: Sequence[int]) -> tuple[list[bytes], float, float]:
    """It skips the unwanted frames that nothing refers to, and those after a group's last wanted one."""
    began, encoding, jpegs, scaler = time.thread_time(), 0.0, [], VideoReformatter()
    with av.open(clip) as container:
        stream = container.streams.video[0]
        codec, wanted = stream.codec_context, {round(when / stream.time_base) for when in times}
        codec.thread_count = 1
        needed, held = [], []
        for packet in container.demux(stream):
            held = [packet] if packet.is_keyframe else [*held, packet]
            if packet.pts in wanted:
                needed, held = needed + held, []
        for packet in [*needed, None]:
            codec.skip_frame = "NONREF" if packet and packet.pts not in wanted else "DEFAULT"
            for frame in codec.decode(packet):
                if frame.pts in wanted:
                    encoding -= time.thread_time()
                    jpegs.append(
                        _jpeg(scaler.reformat(frame, *size, "rgb0", interpolation="BICUBIC", threads=1))
                    )
                    encoding += time.thread_time()
    if len(jpegs) != len(times):
        raise BenchmarkError(f"The bare loop got {len(jpegs)} of {len(times)} frames from {clip}.")
    return jpegs, time.thread_time() - began - encoding, encoding


def _jpeg(frame: av.VideoFrame) -> bytes:
    (plane,) = frame.planes
    picture = Image.frombytes("RGB", (frame.width, frame.height), plane, "raw", "RGBX", plane.line_size)
    picture.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return encoded.getvalue()


def requests(work: Work, sent: dict[str, Any], frames: Sequence[Sequence[bytes]]) -> list[list[bytes]]:
    """Each clip's bodies as cliphive makes them: the first has the frames, and the others name them."""
    (prompt,) = sent["variants"]
    server = ServerInfo(kind="vllm", version=vllm_cpu.VERSION)
    spec = MediaSpec(
        clip=probe_media().spec.clip, times=sent["times"], width=sent["size"][0], height=sent["size"][1]
    )
    made = []
    for jpegs in frames:
        media = encode_frames(
            Media(spec=spec, times=sent["times"], jpegs=tuple(jpegs)), Profile(**work.profile), server
        )
        made.append([])
        for number, text in enumerate(prompt["texts"]):
            request = Request(
                purpose="probe",
                system=prompt["system"],
                text=text,
                max_tokens=sent["max_tokens"],
                temperature=0,
            )
            fields = {"model": "tiny"} | bodies.sampling(request, 1, stream=not number)
            messages = bodies.messages(request, media.texts, fold_system=False)
            made[-1].append(
                b"".join(bodies.body(fields, messages, media.texts, media.named if number else media.full))
            )
    return made


def serve(address: str, clips: Sequence[Sequence[bytes]]) -> Sample:
    """Post ready-made bodies. A clip's other calls leave as soon as the server has taken its first."""
    url, began = f"{address}/v1/chat/completions", time.perf_counter()
    headers = {"content-type": "application/json"}
    with (
        httpx.Client(headers=headers, timeout=600, trust_env=False, verify=False) as client,
        ThreadPoolExecutor(CLIPS_AT_ONCE * len(clips[0])) as calls,
        ThreadPoolExecutor(CLIPS_AT_ONCE) as workers,
    ):

        def post(clip: Sequence[bytes]) -> None:
            with client.stream("POST", url, content=clip[0]) as first:
                for other in calls.map(lambda body: client.post(url, content=body), clip[1:]):
                    other.raise_for_status()
                first.raise_for_status().read()

        list(workers.map(post, clips))
    return {"server_wall": time.perf_counter() - began}
