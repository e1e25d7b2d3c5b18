"""From settings to a plan. All that cannot work is refused here, before any server starts."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType

from msgspec.structs import replace

from ...contracts.base import digest
from ...contracts.engine import Engine
from ...contracts.errors import SetupError
from ...contracts.method import Method
from ...contracts.profile import Profile
from ...contracts.questions import Ledger
from ...contracts.scene import SceneTable
from ...serve.model.tokens import text_tokens
from ...serve.names import did_you_mean
from ...serve.video.sampling import parse_form
from .chunked import chunked
from .clip import Clip, Strategy
from .plan import TOP_LOGPROBS, Plan, question_text
from .prompts import Prompts
from .reading import choices
from .rules import load_rules
from .windows import Windows


async def staged(clip: Clip) -> None:
    """A scene table, then independent questions on it, each validated before it is submitted."""
    table = await clip.scene() if clip.plan.shows_whole(clip.info) else None
    await clip.interview(table=table, validate=True)


async def direct(clip: Clip) -> None:
    """The control: the same questions with no table and no validation."""
    await clip.interview()


_BUILT_IN: dict[str, Strategy] = {"staged": staged, "direct": direct, "chunked": chunked}


def load_plan(
    method: Method,
    profile: Profile,
    ledger: Ledger,
    engine: Engine | None,
    *,
    scenes: Mapping[str, SceneTable | None] | None = None,
    read: Callable[[Path], str],
    strategy: Strategy | None = None,
    sample_questions: bool = False,
) -> Plan:
    """Check the settings against each other and load their files. Raises ``SetupError``.

    ``scenes`` are tables by clip id that stand in for Stage 0, ``read`` gives the text of a user's
    file, and ``strategy`` overrides ``method.strategy``. ``sample_questions`` says that the ledger has
    the sample rulebook's questions, which are the only ones whose contradictions the default rules know.
    """
    parse_form(profile.video)
    strategy, source = (strategy, _source(strategy)) if strategy else _find_strategy(method.strategy, read)
    name = getattr(strategy, "__name__", type(strategy).__name__)
    built_in = strategy in _BUILT_IN.values()
    if not built_in and name in _BUILT_IN:
        name = f"own-{name}"
    _refuse_conflicts(method, profile, ledger, name, given_scenes=scenes is not None)
    prompts = Prompts(
        profile.prompts,
        method.language,
        read,
        observation_rules=ledger.observation_rules,
        decoding=profile.decoding,
        brief=profile.brief,
    )
    # Rendering each part now finds a template's faults before they can cost a run.
    prompts.render("scene", duration="10.0")
    prompts.render("context", table="{}", counterpart="vehicle_B", notes="notes", window=("0.0", "1.0"))
    prompts.render("writer", start="0", end="30", frames=1, words=100)
    longest_tail = 0
    for question in ledger.questions:
        for item in question.items:
            text = question_text(prompts, method, profile, question, item)
            if question.wording(item.party).strip() not in text:
                raise SetupError(
                    f"The prompts {profile.prompts} leave out or reword question {question.id}: "
                    "put {{ text }} in their question block."
                )
            longest_tail = max(longest_tail, text_tokens(text))
    rules = load_rules(method.rules, read)
    general = replace(rules, against_table=(), against_earlier=())
    return Plan(
        method=method,
        profile=profile,
        ledger=ledger,
        engine=engine,
        strategy=strategy,
        strategy_name=name,
        strategy_hash="" if built_in else digest(source),
        prompts=prompts,
        system=prompts.render("system"),
        rules=rules if method.rules or sample_questions else general,
        rules_hash=digest(rules),
        windows=Windows(method=method, profile=profile),
        scenes=scenes,
        longest_tail=longest_tail,
    )


def _refuse_conflicts(
    method: Method, profile: Profile, ledger: Ledger, strategy: str, *, given_scenes: bool
) -> None:
    staged_only = {
        "--stage0-only": method.stage0_only,
        "--stage0-from": given_scenes,
        "--windows auto": method.windows == "auto",
        "--swap-check": method.swap_check,
        "--order-check": method.order_check > 0,
        "--rules": method.rules is not None,
    }
    for flag, used in staged_only.items():
        if used and strategy in ("direct", "chunked"):
            raise SetupError(
                f"{flag} needs the scene table or validation, and {strategy} has neither: "
                "use --strategy staged."
            )
    logprobs = profile.decoding == "logprobs"
    crowded = next((each.id for each in ledger.questions if len(choices(each)) > TOP_LOGPROBS), None)
    empty = next((each.id for each in ledger.questions if not each.options), None)
    conflicts = {
        f"--n {method.n} at temperature 0 would buy one reply {method.n} times: raise --temperature.": (
            method.n > 1 and profile.temperature == 0
        ),
        "--decoding logprobs takes the place of votes: leave out --n.": logprobs and method.n > 1,
        f"Question {crowded} has more than {TOP_LOGPROBS} options and abstentions, which is more than "
        "servers give probabilities for: use --decoding schema.": logprobs and crowded,
        f"Question {empty} has no values to choose from: give it some.": empty,
        "--monitor-rate leaves some calls unconstrained, so it needs --decoding schema.": (
            method.monitor_rate > 0 and profile.decoding != "schema"
        ),
        "--send-file lets the server choose frames, so it needs --video full.": (
            method.send_file and profile.video != "full"
        ),
        "--send-file sends the file as it is, which rules out --burn-in, --frame-side and chunked.": (
            method.send_file and (method.burn_in or method.frame_side or strategy == "chunked")
        ),
    }
    for message, conflict in conflicts.items():
        if conflict:
            raise SetupError(message)


def _find_strategy(spec: str, read: Callable[[Path], str]) -> tuple[Strategy, str]:
    """The function, and the source whose hash enters the condition."""
    if built_in := _BUILT_IN.get(spec.strip().lower()):
        return built_in, ""
    where, _, name = spec.rpartition(":")
    if not where:
        raise SetupError(
            f"There is no strategy {spec!r}. {did_you_mean(spec, _BUILT_IN)}"
            f"Use {', '.join(_BUILT_IN)}, file.py:function or module:function."
        )
    source = read(Path(where).expanduser()) if where.endswith(".py") else None
    try:
        module = importlib.import_module(where) if source is None else _run_file(where, source)
    except Exception as error:  # the user's code may fail in any way
        raise SetupError(
            f"The strategy in {where} cannot be loaded: {type(error).__name__}: {error}."
        ) from error
    function = getattr(module, name, None)
    if not inspect.iscoroutinefunction(function):
        raise SetupError(f"{where} has no `async def {name}(clip)`: define it, or name another function.")
    return function, _source(module) if source is None else source


def _run_file(path: str, source: str) -> ModuleType:
    module = ModuleType(f"cliphive_strategy_{digest(source)}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses and msgspec look a class's module up there
    exec(compile(source, path, "exec"), module.__dict__)
    return module


def _source(code: Strategy | ModuleType) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # typed at a prompt, or no plain function
        return getattr(code, "__name__", "")
