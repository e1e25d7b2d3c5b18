"""A file is read as questions, gold or answers. Each role has its fields, and each field its usual names."""

from typing import Literal

Role = Literal["questions", "gold", "answers"]

ONLY_QUESTION = "answer"
"""The id of a clip's one question, where no file gives it another."""

CLIP_NAMES = (
    *("clip", "clip_id", "video_id", "video", "video_name", "video_path"),
    *("vid_filename", "file_name", "file"),
)
ROW_ID_NAMES = ("id", "record_id")
"""These may number the rows, so they are a question's id only when nothing else is."""
TRUTH_NAMES = ("gold", "gt", "ground_truth", "truth", "correct_answer", "gold_answer", "gt_answer")
MODEL_NAMES = (
    *("prediction", "predicted", "pred", "predicted_answer", "pred_answer"),
    *("response", "model_answer", "model_response", "model_output"),
)
EITHER_NAMES = ("value", "answer", "label")
"""People give these names to the truth and to a model's answer alike."""

_ITEM = {
    "clip": CLIP_NAMES,
    "question": ("question_id", "qid", "question", *ROW_ID_NAMES),
    "values": ("values", "options", "choices", "candidates", "domain", "allowed_values"),
}
_GROUP = {"group": ("group", "category", "question_type", "q_type")}
_ANSWER = {
    name: (name,) for name in ("party", "status", "evidence", "evidence_start", "evidence_end", "asked_by")
}

FIELDS: dict[Role, dict[str, tuple[str, ...]]] = {
    "questions": {
        **_ITEM,
        **_GROUP,
        "text": ("text", "question_text", "q_body", "question", "prompt"),
        "start": ("start", "start_time", "start_sec", "start_seconds"),
        "end": ("end", "end_time", "end_sec", "end_seconds"),
    },
    "gold": {
        **_ITEM,
        **_GROUP,
        **_ANSWER,
        "answers": ("answers", "rows"),
        "value": (*EITHER_NAMES, *TRUTH_NAMES),
        "chart": ("gold_leaf", "gold_chart", "chart", "leaf"),
        "review_chart": ("review_leaf",),
        "equivalent_charts": ("equivalent_charts", "equivalent_leaves"),
        "fault_share": ("fault_share",),
        "remark": ("remark", "remarks"),
        "excluded": ("layer2_exclude", "excluded", "exclude"),
        "review_class": ("review_class",),
    },
    "answers": {
        **_ITEM,
        **_ANSWER,
        "answers": ("answers", "rows"),
        "prediction": (*MODEL_NAMES, *EITHER_NAMES),
        "probabilities": ("probabilities",),
        "group": ("group",),
        "chart": ("chart",),
    },
}
"""A field that is not listed has only its own name."""

VALUE_FIELD: dict[Role, str] = {"gold": "value", "answers": "prediction"}
OTHER_SIDE: dict[Role, tuple[str, ...]] = {"questions": (), "gold": MODEL_NAMES, "answers": TRUTH_NAMES}

AUTHOR_NAMES = ("annotator", "labeler", "completed_by")
BOOKKEEPING = (
    *("index", "idx", "no", "unnamed_0", "url", "path", "split", "version", *AUTHOR_NAMES, "reviewer"),
    *("date", "created_at", "updated_at", "note", "notes", "comment", "comments", "memo", "비고"),
    *("run", "model", "strategy", "seed"),
)
"""Columns that are about the table. They hold no answers, unless a question has that very id."""
ABOUT_AN_ANSWER = ("reason", "confidence", "score", "is_correct", "hit", "difficulty", "turn")
"""Columns that stand beside an answer, and are none themselves."""
