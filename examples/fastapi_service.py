"""A claims service on asyncio: two claim types on one model server, in any number of workers.

EXPERIMENT=probe12 uvicorn fastapi_service:app --app-dir examples --env-file .env --workers 2
curl --data-binary @clip.mp4 localhost:8000/claims/collision
curl localhost:8000/ready
"""

import os
from contextlib import asynccontextmanager
from typing import Literal

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse

from cliphive.contracts.errors import QueueFull, UnreadableClip
from cliphive.runner import CliphiveError, Experiment, ResultDict, open_runner

LARGEST_UPLOAD = 100 * 2**20
PROPERTY = [{"question_id": "damage", "text": "What is damaged?", "values": ["fence", "wall", "nothing"]}]


@asynccontextmanager
async def lifespan(app: FastAPI):
    collisions = Experiment.load(os.environ.get("EXPERIMENT", "probe12"))
    properties = Experiment.load(questions=PROPERTY, strategy="direct", out=collisions.out)
    async with (
        open_runner(collisions, wait=False) as owner,  # so the service starts while its model is down
        open_runner(properties, share=owner) as sharer,
    ):
        yield {"runners": {"collision": owner, "property": sharer}}
        await owner.drain(30)


app = FastAPI(lifespan=lifespan)


@app.exception_handler(CliphiveError)
async def refuse(request: Request, error: CliphiveError):
    status = {QueueFull: 429, UnreadableClip: 422}.get(type(error), 503)
    text = type(error).__name__ if status == 503 else str(error)  # those name addresses, folders and dollars
    return JSONResponse({"error": text, "retryable": error.retryable}, status)


@app.post("/claims/{kind}")
async def analyze(kind: Literal["collision", "property"], request: Request, priority: int = 0) -> ResultDict:
    video = bytearray()
    async for chunk in request.stream():
        video += chunk
        if len(video) > LARGEST_UPLOAD:
            raise HTTPException(413, f"A clip may have at most {LARGEST_UPLOAD >> 20} MiB.")
    result = await request.state.runners[kind].analyze(video, priority=priority, wait=False)
    return result.to_dict()


@app.get("/ready")
async def ready(request: Request):
    is_ready = all(runner.ready for runner in request.state.runners.values())
    return JSONResponse({"ready": is_ready}, 200 if is_ready else 503)
