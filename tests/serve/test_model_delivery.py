import base64

import boto3
import httpx
import pytest
from moto.server import ThreadedMotoServer

from cliphive.contracts.errors import AccessDenied, CallError, SetupError, UnreadableClip
from cliphive.contracts.model import Delivery
from cliphive.runner.testing import ScriptedServer
from cliphive.serve.model.delivery import check_delivery

from tests.support.model import ask, connect, find_profile, whole_file


@pytest.fixture
def clip(tmp_path):
    path = tmp_path / '사고 "1" #?.mp4'
    path.write_bytes(bytes(range(256)) * 40)
    return path


@pytest.fixture
def store(monkeypatch, tmp_path):
    for name, value in {
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test-secret",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": str(tmp_path / "none"),
        "SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


async def deliver(clip, delivery, kind="vllm"):
    with ScriptedServer(kind=kind) as server:
        async with connect(server.url, find_profile(None, "qwen3-vl-8b"), delivery) as model:
            completion = await model.complete(ask(), await model.attach(whole_file(clip)))
    assert completion.sent[0].parts == (None, "Rain or snow?")
    return server.requests[-1]


async def test_inline_and_by_path(clip):
    request = await deliver(clip, Delivery())
    assert base64.b64decode(request.parts[0].data.removeprefix("data:video/mp4;base64,")) == clip.read_bytes()
    assert request.body["media_io_kwargs"] == {"video": {"fps": 4, "num_frames": -1}}
    assert request.body["mm_processor_kwargs"] == {"do_sample_frames": False}
    request = await deliver(clip, Delivery(files="file"), "plain")
    assert request.parts[0].data == clip.resolve().as_uri()
    assert "media_io_kwargs" not in request.body


async def test_by_presigned_url(clip, store):
    delivery = Delivery(files="s3", bucket="clips", endpoint_url=store)
    with pytest.raises(AccessDenied, match="NoSuchBucket"):
        await deliver(clip, delivery)
    client = boto3.Session("test", "test-secret").client("s3", endpoint_url=store, region_name="us-east-1")
    client.create_bucket(Bucket="clips")
    url = (await deliver(clip, delivery)).parts[0].data
    async with httpx.AsyncClient(trust_env=False) as reader:
        assert (await reader.get(url)).content == clip.read_bytes()
    content = b"an object that is there already is not uploaded again"
    client.put_object(
        Bucket="clips", Key=client.list_objects(Bucket="clips")["Contents"][0]["Key"], Body=content
    )
    client.close()
    url = (await deliver(clip, delivery)).parts[0].data
    async with httpx.AsyncClient(trust_env=False) as reader:
        assert (await reader.get(url)).content == content
    assert "X-Amz-Signature" in url
    assert "test-secret" not in url


async def test_what_cannot_be_delivered(clip, monkeypatch):
    with pytest.raises(SetupError, match="bucket"):
        check_delivery(Delivery(files="s3"))
    with pytest.raises(CallError, match="frames instead"):
        await deliver(clip, Delivery(), "llama")
    monkeypatch.setattr("cliphive.serve.model.delivery._LARGEST_INLINE", 100)
    with pytest.raises(UnreadableClip, match="too large"):
        await deliver(clip, Delivery())
