"""A web service on asyncio: upload a clip, and read its answers as they come.

EXPERIMENT=probe12 uvicorn fastapi_service:app --app-dir examples --env-file .env
curl -N --data-binary @clip.mp4 localhost:8000/clips
curl localhost:8000/metrics
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import msgspec
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from cliphive.contracts.errors import QueueFull, UnreadableClip
from cliphive.contracts.records import AnswerRecord, ClipRecord, Record
from cliphive.runner import CliphiveError, Experiment, Runner, open_runner

LARGEST_UPLOAD = 100 * 2**20
GAUGES = {
    "server_up",
    "clips_active",
    "callers_waiting",
    "calls_waiting",
    "sequences_in_flight",
    "sequence_limit",
}


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with open_runner(Experiment.load(os.environ.get("EXPERIMENT", "probe12"))) as runner:
        yield {"runner": runner}


app = FastAPI(lifespan=lifespan)


@app.exception_handler(CliphiveError)
async def refuse(request: Request, error: CliphiveError):
    return JSONResponse({"error": str(error)}, {QueueFull: 429, UnreadableClip: 422}.get(type(error), 503))


async def uploaded_clip(request: Request):
    """The block is left when the response ends. So a client that hangs up cancels its clip."""
    video = bytearray()
    async for chunk in request.stream():
        video += chunk
        if len(video) > LARGEST_UPLOAD:
            raise HTTPException(413, f"A clip may have at most {LARGEST_UPLOAD >> 20} MiB.")
    async with request.state.runner.stream(video, wait=False) as records:
        yield records


@app.post("/clips")
async def analyze(records: Annotated[AsyncIterator[Record], Depends(uploaded_clip)]):
    """A line of JSON for each answer, then one with the outcome."""

    async def lines():
        try:
            async for record in records:
                if isinstance(record, AnswerRecord | ClipRecord):
                    yield msgspec.json.encode(record) + b"\n"
        except CliphiveError as error:  # too late for a status code
            yield msgspec.json.encode({"type": "error", "error": str(error)}) + b"\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


class RunnerMetrics:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def collect(self):
        for name, value in msgspec.structs.asdict(self._runner.statistics()).items():
            family = GaugeMetricFamily if name in GAUGES else CounterMetricFamily
            yield family(f"cliphive_{name}", name.replace("_", " "), value=float(value))


@app.get("/metrics")
async def metrics(request: Request):
    return Response(generate_latest(RunnerMetrics(request.state.runner)), media_type=CONTENT_TYPE_LATEST)
