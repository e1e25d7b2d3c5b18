"""Which server gets the frames, which key goes with them, and how a run says so."""

import os
from pathlib import Path
from unittest import mock

import pytest
from dotenv import load_dotenv

from cliphive.contracts.errors import SetupError
from cliphive.contracts.model import Delivery
from cliphive.contracts.profile import Profile
from cliphive.runner import Experiment, open_runner
from cliphive.runner.cli.destination import destination
from cliphive.runner.hosts import choose_hosts
from cliphive.serve.environment import Sources
from cliphive.serve.hosts.local import LocalHost
from cliphive.serve.hosts.process import child_environment
from cliphive.serve.model.delivery import check_delivery
from cliphive.serve.model.providers import provider_for

from tests.support.talker import completion, http, talker

# Nothing is sent to any of these.
A, B, LOCAL = "http://a.test/v1", "http://b.test/v1", "http://localhost:80/v1"
OPENAI, ROUTER = "https://api.openai.com/v1", "https://openrouter.ai/api/v1"
ALL = {f"{name}_API_KEY": name for name in ("OPENAI", "OPENROUTER", "NVIDIA", "VLLM")}
OWN = ("--clips", "clips", "--questions", "questions.json", "--strategy", "direct", "--no-canary")


def pair(address, key=None, family="OPENAI"):
    return {f"{family}_BASE_URL": address} | ({f"{family}_API_KEY": key} if key else {})


@pytest.mark.parametrize(
    ("model", "flag", "shell", "dotenv", "address", "key"),
    [
        # A provider's own variable goes to it from either source, and nowhere else.
        ("qwen/x", None, ALL, {}, ROUTER, "OPENROUTER"),
        ("nvidia/x", None, {}, ALL, "https://integrate.api.nvidia.com/v1", "NVIDIA"),
        ("x", OPENAI, ALL, {}, OPENAI, "OPENAI"),
        ("x", None, {"OPENROUTER_API_KEY": "k"}, pair(ROUTER), ROUTER, "k"),
        (
            "x",
            "https://openrouter.ai.test/v1",
            {"OPENROUTER_API_KEY": "k"},
            {},
            "https://openrouter.ai.test/v1",
            None,
        ),
        ("x", "http://openrouter.ai/v1", {"OPENROUTER_API_KEY": "k"}, {}, "http://openrouter.ai/v1", None),
        ("x", A, ALL | {"VLLM_API_KEY": ""}, {}, A, None),
        # An address from a variable takes its key from the same source.
        ("x", None, ALL, pair(A, "file"), A, "file"),
        ("x", None, ALL | {"VLM_PROVIDER_API_KEY": "k"}, pair(A), A, None),
        ("x", None, pair(A), ALL | {"VLM_PROVIDER_API_KEY": "k"}, A, None),
        ("x", None, pair(A), pair(B, "file"), A, None),
        ("x", None, pair(A, "shell"), pair(B, "file"), A, "shell"),
        ("x", None, pair(A, "shell"), pair(A, "file"), A, "shell"),
        ("x", None, pair(A, "shell"), pair(A), A, "shell"),
        ("x", None, pair(A, "shell"), pair(B, "file", "VLM_PROVIDER"), B, "file"),
        ("x", None, {"VLM_PROVIDER_API_KEY": "k"}, pair(B, None, "VLM_PROVIDER"), B, None),
        ("x", None, {"OPENAI_API_KEY": "k"}, pair(LOCAL), LOCAL, None),
        ("x", None, {}, pair(A, None, "VLM_PROVIDER") | {"VLLM_API_KEY": "k"}, A, "k"),
        ("x", None, pair(A, "paired") | {"VLLM_API_KEY": "a pod's"}, {}, A, "paired"),
        # An address from a flag takes the key that stands beside it, else one that stands beside none.
        (None, B, pair(A, "shell"), pair(B, "file"), B, "file"),
        (None, B, pair(A, "shell"), {"VLLM_API_KEY": "k"}, B, "k"),
        (None, B, {"VLM_PROVIDER_API_KEY": "k"}, {}, B, "k"),
        (None, B, pair(A, "k", "VLM_PROVIDER"), {}, B, None),
        (None, OPENAI, {"OPENAI_API_KEY": "own"}, pair(A, "file"), OPENAI, "own"),
        (None, LOCAL, {"OPENAI_API_KEY": "token-abc123"}, {}, LOCAL, "token-abc123"),
        (None, LOCAL, {"OPENAI_API_KEY": "sk-" + "x" * 48}, {}, LOCAL, None),
        (None, LOCAL, {"OPENAI_API_KEY": "sk-1234"}, {}, LOCAL, "sk-1234"),
    ],
)
def test_a_key_goes_only_to_its_own_server(model, flag, shell, dotenv, address, key):
    provider = provider_for(model, flag, Sources.of(shell, dotenv))
    assert (provider.base_url, provider.api_key) == (address, key)
    assert "api_key" not in repr(provider)


def test_a_hosted_api_gets_no_key_of_another_server():
    with pytest.raises(SetupError, match="OPENROUTER_API_KEY"):
        provider_for("x", ROUTER, Sources.of({"OPENAI_API_KEY": "k"}))
    with pytest.raises(SetupError, match="beside another address"):
        provider_for("x", OPENAI, Sources.of(pair(A, "k")))


def test_no_server_is_guessed(tmp_path):
    (file := tmp_path / "eye.gguf").touch()
    everything = Sources.of(ALL | pair(A), pair(B, None, "VLM_PROVIDER"))
    assert provider_for(None, None, everything) is None
    assert provider_for(str(file), None, everything) is None
    assert provider_for("ggml-org/Some-GGUF", None, Sources.of(ALL)) is None
    assert provider_for("nvidia/x", None, Sources.of({"OPENROUTER_API_KEY": "k"})) is None


@pytest.mark.parametrize(
    ("address", "key"),
    [
        ("OPENAI_BASE_URL", "OPENAI_API_KEY"),
        ("CLIPHIVE_RUNPOD_API_URL", "RUNPOD_API_KEY"),
        ("HF_ENDPOINT", "HF_TOKEN"),
        ("AWS_ENDPOINT_URL", "AWS_SECRET_ACCESS_KEY"),
    ],
)
def test_what_children_inherit_pairs_no_key_with_a_strange_address(address, key):
    assert Sources.of({key: "shell"}, {address: B}).merged() == {address: B}
    assert Sources.of({key: "shell"}, {address: B, key: "file"}).merged() == {address: B, key: "file"}
    assert Sources.of({address: A}, {address: B, key: "file"}).merged() == {address: A}
    assert Sources.of({key: "shell"}, {key: "file"}).merged() == {key: "shell"}


def test_a_mirror_in_the_shell_gets_the_hubs_token_but_a_model_server_no_key():
    shell, dotenv = {"HF_ENDPOINT": A, "OPENAI_BASE_URL": A}, {"HF_TOKEN": "t", "OPENAI_API_KEY": "k"}
    assert Sources.of(shell, dotenv).merged() == shell | {"HF_TOKEN": "t"}


@pytest.mark.parametrize("in_file", ["the-files-key", ""])
def test_a_run_says_where_its_frames_go_and_with_which_key(command, monkeypatch, in_file):
    monkeypatch.setenv("OPENAI_API_KEY", "the-shells-key")
    monkeypatch.setenv("SBENCH_MAX_TOKENS", "77")
    monkeypatch.setenv("SBENCH_TEMPERATURE", "1")
    with talker(lambda key: http(completion())) as server:
        Path(".env").write_text(f"OPENAI_BASE_URL={server.url}\n" + (in_file and f"OPENAI_API_KEY={in_file}"))
        outcome = command("run", *OWN, "--model", "eye", "--temperature", "0")
    assert (outcome.status, set(server.keys)) == (0, {in_file})
    key = "the key in OPENAI_API_KEY of .env" if in_file else "no key"
    assert f"Frames go to {server.url} (OPENAI_BASE_URL in .env), with {key}." in outcome.err
    assert ("OPENAI_API_KEY is not sent" in outcome.err) == (not in_file)
    assert "Set by variables: SBENCH_MAX_TOKENS=77." in outcome.err
    assert (os.environ["OPENAI_API_KEY"], os.environ.get("OPENAI_BASE_URL")) == ("the-shells-key", None)


async def test_a_service_that_loads_dotenv_itself_mixes_no_sources_either(command, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-shells-key")
    monkeypatch.setenv("HF_TOKEN", "the-shells-token")
    monkeypatch.delenv("HF_ENDPOINT", raising=False)
    experiment = Experiment.load(None, questions="questions.json", strategy="direct", model="eye")
    with talker(lambda key: http(completion())) as server, mock.patch.dict(os.environ):
        text = f"OPENAI_BASE_URL={server.url}\nOPENAI_API_KEY=the-files-key\nHF_ENDPOINT={server.url}"
        Path(".env").write_text(text)
        assert destination(experiment)[0] == "Frames go to the embedded model on this machine."
        load_dotenv(".env")
        async with open_runner(experiment) as runner:
            await runner.analyze("clips/clip00.mp4")
        assert "HF_TOKEN" not in child_environment()
    assert server.keys == ["the-files-key"] * 2


def test_nor_does_it_sign_for_the_files_store_with_the_shells_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-shells")
    monkeypatch.setenv("AWS_ENDPOINT_URL", A)  # as loading the file leaves it
    Path(".env").write_text(f"AWS_ENDPOINT_URL={A}")
    with pytest.raises(SetupError, match="one place"):
        check_delivery(Delivery(files="s3", bucket="b"))


def test_with_no_model_named_an_address_in_the_environment_is_passed_over(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", A)
    experiment = Experiment.load("probe12")
    assert isinstance(choose_hosts(experiment, Profile())[0].host, LocalHost)
    assert destination(experiment)[:2] == [
        "Frames go to the embedded model on this machine.",
        "OPENAI_BASE_URL is not used, since no model is named. To use it, give --model.",
    ]


@pytest.mark.parametrize(
    ("settings", "variables", "words"),
    [
        (
            {"model": "qwen/x"},
            {"OPENROUTER_API_KEY": "k"},
            f"{ROUTER} (OPENROUTER_API_KEY is set), with the key",
        ),
        (
            {"grid": {"models": ["a/x", "nvidia/x"]}},
            ALL,
            "OPENROUTER_API_KEY. Frames go to https://integrate",
        ),
        (
            {"base_url": A},
            {"http_proxy": "http://me:s3cret@proxy.test:3128"},
            "proxy proxy.test:3128, with no",
        ),
        (
            {"serve_cmd": "x {port}", "host": "slurm"},
            {"SBATCH_QOS": "long"},
            "job. Set by variables: SBATCH_QOS=long",
        ),
        (
            {"host": "runpod"},
            {"CLIPHIVE_RUNPOD_PROXY_URL": "http://me:s3cret@a.test"},
            "http://me:[hidden]@a.test",
        ),
        ({}, {"LLAMA_ARG_THREADS": "1"}, "LLAMA_ARG_THREADS=1"),
        (
            {"base_url": A, "send_file": True, "delivery": {"files": "s3", "bucket": "b"}},
            {},
            "to the bucket b.",
        ),
    ],
)
def test_every_way_out_is_named(monkeypatch, settings, variables, words):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    said = " ".join(destination(Experiment.load(None, **settings)))
    assert words in said
    assert "s3cret" not in said
