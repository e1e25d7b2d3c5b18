"""Attached servers, the user's own command, vLLM's command, and what a failed start is said to mean."""

import itertools
import json
import shlex
import sys
from urllib.parse import urlsplit

import anyio
import pytest

from cliphive.contracts.errors import SetupError
from cliphive.contracts.profile import Profile
from cliphive.serve.hosts.attached import AttachedHost
from cliphive.serve.hosts.process import ProcessHost
from cliphive.serve.hosts.shell import ShellHost
from cliphive.serve.hosts.startup import explain_log
from cliphive.serve.hosts.vllm import vllm_arguments, vllm_host
from cliphive.serve.secrets import hide_shell_text

from tests.support import stubborn


@pytest.fixture
def echo(tmp_path, monkeypatch):
    """A program on PATH, named vllm, that saves and prints how it was started. This reads that back."""
    (tmp_path / "vllm").write_text(
        f"#!{sys.executable} -S\nimport json, os, sys\n"
        f"json.dump([sys.argv[1:], dict(os.environ), os.getcwd()], open({str(tmp_path / 'seen')!r}, 'w'))\n"
        "print('arguments', sys.argv[1:], os.environ['VLLM_API_KEY'])\n"
    )
    (tmp_path / "vllm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    return lambda: json.loads((tmp_path / "seen").read_text())


async def run(host):
    try:
        await host.prepare()
        endpoint = await host.start()
        return endpoint, await host.wait_exit()
    finally:
        await host.stop()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("http://h:1", "http://h:1/v1"),
        (" http://h:1/v1/ ", "http://h:1/v1"),
        ("localhost:8000", "http://localhost:8000/v1"),
        ("https://h/api/v1/chat/completions", "https://h/api/v1"),
        ("https://h/v1beta/openai/", "https://h/v1beta/openai"),
        ("http://[::1]:8/vllm", "http://[::1]:8/vllm/v1"),
    ],
)
async def test_a_base_url_is_taken_as_people_write_it(typed, meant):
    assert (await AttachedHost(typed, None, None).start()).base_url == meant


@pytest.mark.parametrize(
    "typed", ["", "ftp://h", "http://h:x", "http://a b", "http://me:hunter2@h", "h?k=hunter2"]
)
def test_a_bad_base_url_is_refused_without_quoting_it(typed):
    with pytest.raises(SetupError, match="base URL") as caught:
        AttachedHost(typed, None, None)
    assert "hunter2" not in str(caught.value)


async def test_an_attached_server_is_never_seen_to_exit(autojump_clock):
    with anyio.move_on_after(10**6) as scope:
        await AttachedHost("h", None, None).wait_exit()
    assert scope.cancelled_caught


async def test_a_command_runs_as_in_a_terminal(tmp_path, echo, monkeypatch):
    monkeypatch.setenv("RUNPOD_API_KEY", "account-key")
    template = (
        f"cd {tmp_path} && GPU='0 1' vllm --port {{port}} --limit '{{\"image\": 8, \"video\": 1}}' \\\n"
        " --sizes {1,2} --max-num-seqs=7 --max_num_batched_tokens 99 2>&1 | cat"
    )
    endpoint, how = await run(ShellHost(template, log=tmp_path / "logs" / "server.log"))
    arguments, env, folder = echo()
    port = str(urlsplit(endpoint.base_url).port)
    assert arguments[:6] == ["--port", port, "--limit", '{"image": 8, "video": 1}', "--sizes", "{1,2}"]
    assert (env["GPU"], folder, how) == ("0 1", str(tmp_path), "exited with status 0")
    assert env["VLLM_API_KEY"] == env["LLAMA_API_KEY"] == endpoint.api_key
    assert "RUNPOD_API_KEY" not in env
    assert (endpoint.max_sequences, endpoint.max_batched_tokens) == (7, 99)
    log = (tmp_path / "logs" / "server.log").read_text()
    assert "[hidden]" in log
    assert endpoint.api_key not in log


@pytest.mark.parametrize(
    "template",
    [
        "vllm --port {port} --api-key sesame-1",
        "vllm --api-key='sesame-1' --port {port}",
        'vllm --port {port} --api-key "$MINE"',
        "VLLM_API_KEY=sesame-1 vllm --port {port}",
    ],
)
async def test_a_commands_own_key_is_used_and_hidden(echo, monkeypatch, template):
    monkeypatch.setenv("MINE", "sesame-1")
    host = ShellHost(template)
    endpoint, _ = await run(host)
    assert endpoint.api_key == echo()[1]["VLLM_API_KEY"] == "sesame-1"
    assert "arguments" in await host.explain()
    assert "sesame" not in await host.explain() + hide_shell_text(template)
    assert "--port {port}" in hide_shell_text(template)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("sleep --port 8000", "where the port goes"),
        ("sleep '{port}", "quotes"),
        ("A=1 no-such-server {port}", "no-such-server was not found"),
        ("sleep {port} --api-key $(cat key)", "API key"),
    ],
)
async def test_a_command_that_cannot_work_is_refused_before_it_runs(template, cause):
    with pytest.raises(SetupError, match=cause):
        await ShellHost(template).prepare()


async def test_a_program_that_only_the_shell_misses_is_named():
    host = ShellHost("cd / && no-such-server {port}")
    assert (await run(host))[1] == "exited with status 127"
    assert "The program no-such-server cannot be started" in await host.explain()


async def test_a_restart_ends_the_old_tree_first_and_keeps_port_and_key(tmp_path):
    note = f"echo {{port}} $VLLM_API_KEY >> {tmp_path}/starts"
    host = ShellHost(f"{note}; exec {shlex.join(stubborn.command(tmp_path))}")
    host.hurry()
    endpoint = await host.start()
    old = await stubborn.started(tmp_path)
    await host.restart()
    assert stubborn.survivors(old) == []
    new = await stubborn.started(tmp_path)
    new["server"].kill()
    assert await host.wait_exit() == "was killed by SIGKILL"
    await host.stop()
    assert stubborn.survivors(new) == []
    assert (tmp_path / "starts").read_text() == f"{urlsplit(endpoint.base_url).port} {endpoint.api_key}\n" * 2


async def test_servers_share_neither_port_nor_key_and_stop_needs_no_start():
    await ProcessHost(["true"]).stop()
    endpoints = [(await run(ProcessHost(["true"])))[0] for _ in range(3)]
    assert len({e.api_key for e in endpoints}) == 3
    assert len({e.base_url for e in endpoints}) > 1


async def test_vllm_gets_the_profiles_flags_on_loopback(echo):
    extra = ("--max-model-len=99", "--mm-processor-kwargs", '{"a": {"b": 1}}')
    endpoint, _ = await run(vllm_host("org/m", Profile(context=32768, max_sequences=64, vllm_args=extra)))
    arguments, env, _ = echo()
    assert arguments == [
        *("serve", "org/m", "--served-model-name", "org/m", "--max-num-seqs", "64"),
        *("--enable-prompt-tokens-details", *extra),
        *("--host", "127.0.0.1", "--port", str(urlsplit(endpoint.base_url).port)),
    ]
    assert (endpoint.model, endpoint.max_sequences, env["VLLM_NO_USAGE_STATS"]) == ("org/m", 64, "1")


@pytest.mark.parametrize(
    ("image", "trusts"),
    [
        ("vllm/vllm-openai:v0.28.0-cu129", False),
        ("vllm/vllm-openai:v0.31.0", True),
        ("/images/vllm-0.35.0.sif", True),
        ("/vllm-0.35/old.sif", False),
        ("vllm/vllm-openai:latest", False),
        ("vendor/vllm:25.40-py3", False),
    ],
)
def test_only_an_image_known_to_have_the_trust_flag_gets_it(image, trusts):
    assert ("--trust-request-mm-kwargs" in vllm_arguments("m", Profile(), image)) == trusts


@pytest.mark.parametrize(
    ("tag", "profile", "length", "compact"),
    [
        ("v0.28.0", Profile(), ["auto"], True),
        ("v0.28.0", Profile(context=99), ["99"], True),
        ("v0.13.0", Profile(), [], True),
        ("v0.10.2", Profile(), [], False),
        ("latest", Profile(), [], False),
        ("v0.28.0", Profile(vllm_args=("--config", "mine.yaml")), [], False),
        ("v0.28.0", Profile(vllm_args=("--structured-outputs-config.backend", "auto")), ["auto"], False),
    ],
)
def test_newer_flags_go_to_a_version_that_has_them_unless_the_user_has_chosen(tag, profile, length, compact):
    words = vllm_arguments("m", profile, f"vllm/vllm-openai:{tag}")
    assert [value for flag, value in itertools.pairwise(words) if flag == "--max-model-len"] == length
    assert any("disable_any_whitespace" in word for word in words) == compact


async def test_a_server_that_is_killed_is_told_to_ask_for_memory():
    host = ProcessHost(["sh", "-c", "kill -9 $$"])
    await host.start()
    await host.wait_exit()
    await host.stop()
    assert "raise memory in [slurm]" in await host.explain()


@pytest.mark.parametrize(("version", "trusts"), [("0.30.1", False), ("0.31.0+cpu", True)])
async def test_the_installed_vllm_tells_its_version_by_its_package(tmp_path, echo, version, trusts):
    (tmp_path / f"env/lib/python3.12/site-packages/vllm-{version}.dist-info").mkdir(parents=True)
    (tmp_path / "env/bin").mkdir()
    (tmp_path / "vllm").symlink_to((tmp_path / "vllm").rename(tmp_path / "env/bin/vllm"))
    await run(vllm_host("m", Profile()))
    assert ("--trust-request-mm-kwargs" in echo()[0]) == trusts


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("User-specified max_model_len (65536) is greater than the derived max_model_len", "65536 tokens"),
        (
            "To serve at least one request with the model's ... estimated maximum model length is 912",
            "to 912",
        ),
        ("No available memory for the cache blocks.", "larger GPU"),
        ("max_tokens_per_mm_item (31872) is larger than max_num_batched_tokens (2048)", "31872 or more"),
        ("Free memory on device is less than desired GPU memory utilization", "nvidia-smi"),
        ("torch.OutOfMemoryError: CUDA out of memory.", "ran out of memory"),
        ("Invalid repository ID or local directory specified", "check --model"),
        ("Model architectures ['X'] are not supported for now.", "--hf-overrides"),
        ("Cannot access gated repo for url", "HF_TOKEN"),
        ("OSError: [Errno 98] Address already in use", "{port}"),
        ("vllm: error: unrecognized arguments: --omni", "option --omni"),
        ("error: invalid argument: --mmprog", "option --mmprog"),
        ("srun: error: gpu07: task 0: Out Of Memory", "raise memory"),
        ("Failed core proc(s): {'EngineCore': -9}", "raise memory"),
        ("The NVIDIA driver on your system is too old\nNo CUDA GPUs are available", "newer driver"),
        ("OSError: [Errno 30] Read-only file system: '/home/user/.cache'", "VLLM_CACHE_ROOT"),
        ("ValueError: Failed to apply Qwen3VLProcessor on data=", "transformers 5.15.1"),
    ],
)
def test_a_cause_is_found_far_above_the_last_lines(line, fix):
    noise = "".join(f"\x1b[31mframe {n}\x1b[0m\n" for n in range(500))
    cause, *rest = explain_log(f"{line}\n{noise}Engine core initialization failed\n").splitlines()
    assert fix in cause
    assert rest[-2:] == ["  frame 499", "  Engine core initialization failed"]
    assert len(rest) < 20


def test_an_unknown_failure_shows_only_the_log():
    assert explain_log("x" * 10**5) == f"Its log ends:\n  {'x' * 300}"
    assert explain_log("\n") == "Its log is empty."


@pytest.mark.parametrize(
    ("template", "hosts"),
    [
        ("vllm serve x --port {port}", ["127.0.0.1"]),
        ("cd . && A=1 exec vllm serve x \\\n --port={port} 2>&1", ["127.0.0.1"]),
        ("vllm serve x --port {port} --host localhost", ["localhost"]),
        ("vllm run image vllm serve x --port {port}", []),  # as a container's command is
    ],
)
async def test_vllm_listens_on_loopback_unless_told_otherwise(echo, template, hosts):
    await run(ShellHost(template))
    arguments = echo()[0]
    assert [value for flag, value in itertools.pairwise(arguments) if flag == "--host"] == hosts
