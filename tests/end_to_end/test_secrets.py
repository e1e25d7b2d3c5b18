"""No secret reaches a file or a message, whatever it is called and however a server repeats it."""

import base64
import gzip
import json
import os
import shlex
import subprocess
import sys
import traceback
import tracemalloc
from pathlib import Path
from urllib.parse import quote

import pytest

from cliphive.contracts.errors import CallError, SetupError
from cliphive.contracts.hosts import Endpoint
from cliphive.contracts.model import Request
from cliphive.runner import Experiment
from cliphive.runner.private import public, restored
from cliphive.runner.slurm.script import batch_script, job_environment, job_experiment, submit_options
from cliphive.runner.testing import ScriptedServer
from cliphive.serve.echoes import Hider
from cliphive.serve.engine.remote import open_http_engine
from cliphive.serve.model import open_model
from cliphive.serve.secrets import hide_shell_text, in_fields, in_shell_text

from tests.support.talker import ANSWER, completion, events, http, talker

KEY = "sk-9fQ/x2+Lm7Zt4Wv8Rk1Yb6"
ASK = Request(purpose="predicate", text="What falls?", max_tokens=9, temperature=0)


def holding(folder, *secrets):
    """The files below a folder that have one of these in them."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [str(path) for path in files if any(secret.encode() in path.read_bytes() for secret in secrets)]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("WIDGET=opensesame serve", "WIDGET=[hidden] serve"),
        ("export A='opensesame'; serve", "export A=[hidden]; serve"),
        ('serve --gadget "opensesame" -v', "serve --gadget [hidden] -v"),
        ("serve --gadget=opensesame|cat", "serve --gadget=[hidden]|cat"),
        ("serve -k \\\n opensesame", "serve -k \\\n [hidden]"),
        ("serve --api-key first-one opensesame --fast", "serve --api-key [hidden] [hidden] --fast"),
        ("serve --api-key /opensesame", "serve --api-key [hidden]"),
        ("serve --gadget opensesame==", "serve --gadget [hidden]"),
        ("docker run -e WIDGET=opensesame image", "docker run -e WIDGET=[hidden] image"),
        ("""serve --extra '{"a": {"b": ["opensesame"]}}'""", "serve --extra [hidden]"),
        ("curl -H 'Authorization: Bearer opensesame'", "curl -H [hidden]"),
        ("curl -H 'X-Widget: opensesame'", "curl -H [hidden]"),
        ("bash -c 'cd /; WIDGET=opensesame serve --port {port}'", "bash -c [hidden]"),
        ("ssh gpu 'serve --gadget opensesame --port {port}'", "ssh gpu [hidden]"),
        ("serve --model https://me:opensesame@hub.test/m", "serve --model [hidden]"),
        ("serve https://hub.test/m?token=opensesame", "serve [hidden]"),
    ],
)
def test_a_value_is_hidden_whatever_it_is_called(text, shown):
    assert hide_shell_text(text) == shown
    assert "opensesame" in {secret.strip("=/") for secret in in_shell_text(text)}


def test_a_short_password_and_a_key_with_no_name_are_hidden_too():
    assert hide_shell_text("serve --password 123 PIN_TOKEN=9") == "serve --password [hidden] [hidden]"
    assert hide_shell_text("serve a1B2c3D4e5F6g7H8i9") == "serve [hidden]"


@pytest.mark.parametrize(
    "text",
    [
        "CUDA_VISIBLE_DEVICES=0,1,2,3 vllm serve Qwen/Qwen3-VL-8B-Instruct --host 127.0.0.1 --port {port}",
        "vllm serve {model} --dtype bfloat16 --max-num-batched-tokens 131072 --served-model-name org/a-model",
        """vllm serve x --limit-mm-per-prompt '{"image": 8}' --download-dir /data/models 2>&1 | tee log""",
        'source ~/env/bin/activate && python -m vllm.entrypoints.openai.api_server --api-key "$MINE"',
        "docker run --gpus all -p 127.0.0.1:{port}:8000 vllm/vllm-openai:v0.28.0",
        "module load cuda/12.4.1",
    ],
)
def test_what_is_plainly_no_secret_is_recorded_as_typed(text):
    assert hide_shell_text(text) == text


def test_a_file_in_the_working_folder_is_no_secret(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.py").touch()
    assert hide_shell_text("python -u server.py -x absent.py") == "python -u server.py -x [hidden]"


async def test_the_id_of_the_model_in_use_stays_though_it_looks_like_a_key(monkeypatch):
    snapshot = "/models/snapshots/0c351dd01ed87e9c1b53cbc748cba10e6187ff3b"
    monkeypatch.setenv("WEIGHTS", snapshot)
    for listed, kept in ((snapshot, snapshot), (f"eye {KEY}", "eye [hidden]")):
        with talker(None, listing=http({"data": [{"id": listed}]})) as server:
            async with open_model(Endpoint(base_url=server.url, api_key=KEY)) as model:
                assert (await model.describe()).models == (kept,)


def test_the_environments_secrets_are_told_by_name_or_by_looks():
    variables = {
        "DB_PASSWD": "opensesame",
        "WIDGET": "see a1B2c3D4e5F6g7H8i9 there",
        "INDEX": "https://me:sesame%21@hub.test",
        "MAX_TOKENS": "131072",
        "KEY_FILE": "/etc/keys/mine",
        "MODEL": "Qwen/Qwen3-VL-8B-Instruct",
        "LANG": "en_US.UTF-8",
    }
    assert set(in_fields(variables)) == {"opensesame", "a1B2c3D4e5F6g7H8i9", "sesame%21", "sesame!"}


@pytest.mark.parametrize(
    "echo",
    [
        KEY,
        KEY.upper(),
        KEY[:14],
        KEY[-14:],
        quote(KEY, safe=""),
        KEY.replace("/", "\\/"),
        KEY.encode().hex(),
        *(
            base64.b64encode(f"{before}{KEY}".encode()).decode()[8:-4]
            for before in ("Bearer", "Bearer ", "Bearer: ")
        ),
    ],
)
def test_an_echo_is_found_in_any_spelling(echo):
    hidden = Hider([KEY]).hide(f"<{echo}>")
    assert hidden.startswith("<") and hidden.endswith("[hidden]>")
    assert len(hidden) <= len("<[hidden]>") + 3  # base64 shares its first letters with what came before


@pytest.mark.parametrize(
    "respond",
    [
        lambda key: b"HTTP/1.1 200 OK\r\nno header " + key.encode() + b"\r\n\r\n",
        lambda key: f"{key} 200 OK\r\n\r\n".encode(),
        lambda key: http({"error": {"message": f"I dislike {key}"}}, 400),
        lambda key: http({"error": {"message": "x", "metadata": {"raw": json.dumps({"key": key})}}}),
        lambda key: http(f"<p>{quote(key, safe='')}".encode(), kind="text/html"),
        lambda key: events({"error": {"message": key[:20]}}),
    ],
)
async def test_no_error_or_cause_of_one_repeats_the_key(respond):
    with talker(respond) as server:
        async with open_model(Endpoint(base_url=server.url, api_key=KEY)) as model:
            with pytest.raises(CallError) as caught:
                await model.complete(ASK, None)
    assert "[hidden]" in str(caught.value)
    assert "Lm7Zt4" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("key", "text", "kept"),
    [
        (KEY, f"Your key is {KEY}.", "Your key is [hidden]."),
        ("unknown", '{"status": "unknown"}', '{"status": "unknown"}'),
        ("unknown", '{"note": "no key", "status": "unknown"}', '{"note": "no key", "status": "unknown"}'),
        ("sesame", "Your key is sesame.", "Your key is [hidden]."),
        ("sesame", '{"Authorization": "Bearer sesame"}', '{"Authorization": "Bearer [hidden]"}'),
        ("sesame", f"Got {b'sesame'.hex()}", "Got [hidden]"),
        ("pear", '{"api_key": "pear", "fruit": "pear"}', '{"api_key": "[hidden]", "fruit": "pear"}'),
        ("my-intersection-study-key", "an intersection", "an intersection"),
    ],
)
async def test_a_reply_loses_the_key_and_no_answer(key, text, kept):
    halves = [
        {"choices": [{"delta": {"content": part, "reasoning": part}}]} for part in (text[:18], text[18:])
    ]
    with talker(lambda key: events(*halves, {"choices": [{"finish_reason": "stop"}]})) as server:
        async with open_model(Endpoint(base_url=server.url, api_key=key)) as model:
            (reply,) = (await model.complete(ASK, None)).replies
    assert (reply.text, reply.reasoning) == (kept, kept)


async def test_a_packed_response_is_read_and_limited_by_its_unpacked_size():
    small = gzip.compress(b" " * 2**20 + json.dumps(completion()).encode())
    bomb = http(gzip.compress(b" " * 200 * 2**20, 6), encoding="gzip")
    responses = [http(small, encoding="gzip"), bomb]
    with talker(lambda key: responses.pop(0), listing=bomb) as server:
        async with open_model(Endpoint(base_url=server.url)) as model:
            assert (await model.complete(ASK, None)).replies[0].text == ANSWER
            tracemalloc.start()
            try:
                with pytest.raises(CallError, match="over 32 MiB"):
                    await model.complete(ASK, None)
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
            with pytest.raises(CallError, match="over 32 MiB"):
                await model.describe()
        with pytest.raises(SetupError, match="over 16 MiB"):
            async with open_http_engine(
                server.url, Experiment.load(engine_mapping={"questions": "/models"}).engine_mapping
            ):
                pass
    assert peak < 50 * 2**20


async def test_an_engines_echo_of_its_key_is_in_no_error_or_cause(monkeypatch):
    monkeypatch.setenv("GATE", KEY)
    mapping = {"questions": "/models", "key_variable": "GATE", "attempts": 1}
    mapping = Experiment.load(engine_mapping=mapping).engine_mapping
    broken = f"HTTP/1.1 200 OK\r\nno header {KEY}\r\n\r\n".encode()
    with talker(None, listing=broken) as server, pytest.raises(SetupError, match=r"\[hidden\]") as caught:
        async with open_http_engine(server.url, mapping):
            pass
    assert "Lm7Zt4" not in "".join(traceback.format_exception(caught.value))


TABLES = {
    "runpod": {
        "env": {"WIDGET": "sesame-pod", "THREADS": "4"},
        "vllm_arguments": ["--gadget", "sesame-flag"],
    },
    "slurm": {
        "setup": ["if true; then", "export WIDGET='sesame setup'", "fi"],
        "options": ["--export=ALL,GADGET=sesame-option", "--qos=longer-jobs"],
    },
    "engine_mapping": {
        "questions": "GET /questions?lang=ko&key=sesame-route",
        "request": {"extra": {"token": "sesame-extra"}},
    },
    "delivery": {"endpoint_url": "https://me:sesame-store@store.test"},
}


def test_tables_lose_their_secrets_and_keep_the_rest():
    shown = public(Experiment.load(**TABLES))
    assert "sesame" not in repr(shown)
    assert shown.runpod.env == {"WIDGET": "[hidden]", "THREADS": "4"}
    assert shown.slurm.options == ("--export=[hidden]", "--qos=longer-jobs")
    assert shown.engine_mapping.questions == "GET /questions?lang=ko&key=[hidden]"


def test_a_run_with_shards_writes_and_prints_no_secret(place):
    place.furnish(clips=2, questions=1)
    Experiment.load(**TABLES).save(place.folder / "tables.json")
    (place.folder / ".env").write_text("THING=sesame-file\n")
    os.environ["BORROWED"] = "sesame-shell"
    said = "sesame-command sesame-argument sesame-file sesame-shell sesame setup"
    faults = [{"containing": "part 0", "times": 2, "status": 500, "body": {"error": {"message": said}}}]
    (place.folder / "said.txt").write_text(f"{said}\n")
    before = 'WIDGET=sesame-command; true --gadget sesame-argument "$BORROWED"; cat said.txt;'
    output = place.run(
        "tables.json", place.serve_cmd(before=before, faults=faults), "--shards=2", "--no-canary"
    )
    place.cliphive("view", "run", "--out", "run/page.html")
    assert "sesame" not in output
    assert holding(place.out, "sesame") == []
    echoed = " ".join(["[hidden]"] * 5)
    assert echoed in (place.out / "logs" / "server.log").read_text()
    assert holding(place.out / "records", echoed)


def test_a_strategys_error_is_recorded_without_the_key(place):
    place.furnish(clips=1, questions=1)
    os.environ["MY_TOKEN"] = "opensesame"
    (place.folder / "mine.py").write_text(
        "import os\nasync def ask(clip):\n    raise ValueError(os.environ['MY_TOKEN'])\n"
    )
    output = place.run(place.serve_cmd(), "--strategy=mine.py:ask", "--no-canary", status=3)
    assert "ValueError: [hidden]" in output
    assert holding(place.out, "opensesame") == []


def test_a_slurm_job_gets_its_secrets_from_no_file(tmp_path, monkeypatch):
    command = "GADGET=sesame-command serve --port {port}"
    experiment = Experiment.load(host="slurm", serve_cmd=command, out=tmp_path, **TABLES)
    script, variables = batch_script(experiment, tmp_path, canary=False), job_environment(experiment)
    public(job_experiment(experiment)).save(tmp_path / "experiment.json")
    assert "sesame" not in script + (tmp_path / "experiment.json").read_text()
    assert "#SBATCH --qos=longer-jobs\n" in script
    assert submit_options(experiment) == ["--export", "ALL,GADGET=sesame-option"]

    runner = shlex.join([sys.executable, "-P", "-m", "cliphive.runner", "run"])
    shown = script.replace(runner, 'echo "$WIDGET"; true')
    done = subprocess.run(["bash", "-c", shown], env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "sesame setup\n")

    inside = Experiment.load(tmp_path / "experiment.json")
    with pytest.raises(SetupError, match="whole command"):
        restored(inside)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert restored(inside) == job_experiment(experiment)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--comment=sesame", ["--comment=sesame"]),
        ("--comm 'log in with sesame'", ["--comm", "log in with sesame"]),
        ("--extra=/sesame", ["--extra=/sesame"]),
        ("--a-plugins-option=sesame", ["--a-plugins-option=sesame"]),
        ("--qos=long --comment sesame", ["--qos=long", "--comment", "sesame"]),
        ("--qos=long # sesame", ["--qos=long"]),
    ],
)
def test_an_options_free_text_reaches_sbatch_through_no_file(tmp_path, option, words):
    plain = ["--constraint=a100|h100", "--mem-per-gpu=64000M", "--exclusive", "-p everyone"]
    experiment = Experiment.load(
        host="slurm", model="org/model", out=tmp_path, slurm={"options": [*plain, option]}
    )
    script = batch_script(experiment, tmp_path, canary=False)
    assert "sesame" not in script + repr(public(experiment))
    assert all(f"#SBATCH {each}\n" in script for each in plain)
    assert submit_options(experiment) == words


def test_a_job_that_is_to_inherit_nothing_still_gets_its_secrets(tmp_path):
    settings = {"host": "slurm", "out": tmp_path, "slurm": {"options": ["--export=NONE"]}}
    assert submit_options(Experiment.load(serve_cmd="serve {port}", **settings)) == ["--export", "NONE"]
    hiding = Experiment.load(serve_cmd="serve {port} --gadget opensesame", **settings)
    assert submit_options(hiding) == ["--export", "CLIPHIVE_HIDDEN_SETTINGS"]


def test_a_profiles_flags_reach_a_container_through_no_file(tmp_path):
    (tmp_path / "profile.toml").write_text("vllm_args = ['--hf-token', 'opensesame']")
    settings = {"model": "org/model", "profile": tmp_path / "profile.toml", "slurm": {"image": "vllm:1"}}
    experiment = Experiment.load(host="slurm", out=tmp_path, **settings)
    assert "--hf-token [hidden]" in public(job_experiment(experiment)).serve_cmd
    assert "--hf-token opensesame" in job_environment(experiment)["CLIPHIVE_HIDDEN_SETTINGS"]


def test_a_token_in_an_addresss_path_reaches_no_file_or_message(place):
    place.furnish(clips=1, questions=1)
    token = "Zt4Wv8Rk1Yb6x2Lm7Qf9"
    with ScriptedServer() as server:
        address = server.url.replace("/v1", f"/{token}/v1")
        said = place.run(f"--base-url={address}", "--model=scripted", "--boot-timeout=1", status=3)
    assert "[hidden]/v1" in "".join(said)
    assert (token in "".join(said), holding(place.folder / "run", token)) == (False, [])


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("echo opensesame | docker login --password-stdin", "echo [hidden]"),
        ("mysql -popensesame", "mysql [hidden]"),
        ("export PIN=48151623", "export PIN=[hidden]"),
        ("module load cuda; login opensesame", "module [hidden]"),
        ("module load cuda/12.4", "module load cuda/12.4"),
    ],
)
def test_a_setup_line_shows_no_password_wherever_it_stands(line, shown):
    assert public(Experiment.load(slurm={"setup": [line]})).slurm.setup == (shown,)
