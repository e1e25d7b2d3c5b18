"""The types that public signatures and fields show, and that no other public module has."""

from ..actors.method.clip import StrategyFunction
from ..actors.method.schemas import Schema
from ..actors.recorder import Listener
from ..contracts.answers import AskedBy, Finding, Outcome, Parse, Reading, Span, Status
from ..contracts.gates import Gate
from ..contracts.gold import ClipGold, Columns, Gold, Row, Spelling
from ..contracts.media import Camera, ClipInfo, Jolt
from ..contracts.method import Scalar
from ..contracts.model import Delivery, Message, Purpose, Reply, ServerInfo, Usage
from ..contracts.pods import PodSettings
from ..contracts.profile import Decoding
from ..contracts.result_dict import (
    AnswerDict,
    ChartDict,
    EvidenceDict,
    ProvenanceDict,
    RankedChartDict,
    RuledOutDict,
    StatementDict,
    UsageDict,
    VerdictDict,
)
from ..contracts.scene import Box, Entity, Heading, Motion
from ..contracts.shortlist import Overruled, RankedChart, Shortlist, Source
from ..contracts.slurm import SlurmSettings
from .canary.checks import Check, Result
from .folder.money import Money
from .folder.stored import StoredClip, StoredRun
from .grid import Grid
from .intake import ClipSource
from .keywords import FilePath, HostName, InlineQuestions, Keywords, Table
from .replay import Replay, Replayed, ReplayedClip, Unmapped
from .scoring.abstention import Threshold
from .scoring.comparison import Pair, Side, SliceGap
from .scoring.cost import Cost
from .scoring.coverage import Coverage
from .scoring.facts import CauseKind, ClipOutcome
from .scoring.gates import Decision, GateResult
from .scoring.items import ItemScore, QuestionScore
from .scoring.losses import Blame, Fatal, Loss, Losses, Rescue
from .scoring.rates import Accuracy, Difference, Interval, Rate
from .scoring.reply_quality import ReplyScore
from .scoring.rounds import Round, Rounds, Tally
from .scoring.scenes import SceneScore
from .scoring.shortlist import Band, ShortlistScore
from .scoring.slices import Basis, Slice
from .scoring.tags import OneTag, TagScore
from .scoring.verdicts import VerdictScore

__all__ = [
    "Accuracy", "AnswerDict", "AskedBy", "Band", "Basis", "Blame", "Box", "Camera", "CauseKind",
    "ChartDict", "Check", "ClipGold", "ClipInfo", "ClipOutcome", "ClipSource", "Columns", "Cost",
    "Coverage", "Decision", "Decoding", "Delivery", "Difference", "Entity", "EvidenceDict", "Fatal",
    "FilePath", "Finding", "Gate", "GateResult", "Gold", "Grid", "Heading", "HostName", "InlineQuestions",
    "Interval", "ItemScore", "Jolt", "Keywords", "Listener", "Loss", "Losses", "Message", "Money", "Motion",
    "OneTag", "Outcome", "Overruled", "Pair", "Parse", "PodSettings", "ProvenanceDict", "Purpose",
    "QuestionScore", "RankedChart", "RankedChartDict", "Rate", "Reading", "Replay", "Replayed",
    "ReplayedClip", "Reply", "ReplyScore", "Rescue", "Result", "Round", "Rounds", "Row", "RuledOutDict",
    "Scalar", "SceneScore", "Schema", "ServerInfo", "Shortlist", "ShortlistScore", "Side", "Slice",
    "SliceGap", "SlurmSettings", "Source", "Span", "Spelling", "StatementDict", "Status", "StoredClip",
    "StoredRun", "StrategyFunction", "Table", "TagScore", "Tally", "Threshold", "Unmapped", "Usage",
    "UsageDict", "VerdictDict", "VerdictScore",
]  # fmt: skip
