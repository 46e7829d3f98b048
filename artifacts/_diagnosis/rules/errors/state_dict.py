"""A checkpoint whose keys or shapes do not fit the model."""

from collections import Counter

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.tape import Json
from ...wording import code, codes, shape
from ..rule import Rule

_WRAPPERS = {
    "module.": "DataParallel or DistributedDataParallel",
    "_orig_mod.": "torch.compile",
}


def find(facts: Case) -> list[Finding]:
    clue = facts.clues.get("state_dict")
    if not clue or not facts.says(r"Error\(s\) in loading state_dict"):
        return []
    found = _nested(clue) or _prefixed(clue) or _renamed(clue) or _resized(facts, clue)
    summary, evidence, hint = found or _other(clue)
    saves = [site for _, site in facts.source.calls_to("torch.save")]
    evidence += [
        f"It is loaded on {facts.quoted(facts.failure_site)}.",
        f"A checkpoint is saved on {facts.quoted(saves[0])}." if len(saves) == 1 else "",
    ]
    return [
        Finding(
            id="state-dict-mismatch",
            severity="cause",
            module=None,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=hint,
        )
    ]


Explanation = tuple[str, list[str], str]


def _nested(clue: Json) -> Explanation | None:
    if not clue["nested"] or not clue["missing"]:
        return None
    named = [key for key in clue["nested"] if "optim" not in key and "sched" not in key]
    return (
        f"The whole checkpoint was passed, not the weights inside it: its keys are "
        f"{codes(clue['unexpected'])}.",
        [f"{clue['type']} expects keys such as {code(clue['missing'][0])}."],
        f"Pass `checkpoint[{(named or clue['nested'])[0]!r}]`.",
    )


def _prefixed(clue: Json) -> Explanation | None:
    for longer, shorter, side in (
        (clue["unexpected"], clue["missing"], "checkpoint"),
        (clue["missing"], clue["unexpected"], "model"),
    ):
        prefixes = Counter(
            key.removesuffix(other)
            for key in longer
            for other in shorter
            if key.endswith(f".{other}")
        )
        for prefix, amount in prefixes.most_common(1):
            if amount * 2 > max(len(shorter), len(longer)):
                return _explain_prefix(clue, prefix, side)
    return None


def _explain_prefix(clue: Json, prefix: str, side: str) -> Explanation:
    wrappers = [name for part, name in _WRAPPERS.items() if part in prefix]
    wrapper = wording.listed(wrappers) or "another module"
    example = f"The checkpoint has {code(clue['unexpected'][0])}, and {clue['type']} wants keys "
    evidence = [f"{example}such as {code(clue['missing'][0])}."]
    if side == "checkpoint":
        return (
            f"The checkpoint's keys carry the prefix {code(prefix)}, which {clue['type']} does not "
            f"have: it was saved from a model wrapped in {wrapper}.",
            evidence,
            f"Save `model.{prefix}state_dict()`, or strip the prefix on loading with "
            f"`key.removeprefix({prefix!r})`.",
        )
    return (
        f"The model's keys carry the prefix {code(prefix)}, which the checkpoint does not have: "
        f"the model is wrapped in {wrapper}.",
        evidence,
        f"Load into `model.{prefix[:-1]}`, or load before wrapping.",
    )


def _layers(keys: list[str]) -> list[str]:
    return list(dict.fromkeys(key.rpartition(".")[0] or key for key in keys))


def _renamed(clue: Json) -> Explanation | None:
    ends = [[key.rpartition(".")[2] for key in clue[side]] for side in ("missing", "unexpected")]
    if not clue["missing"] or sorted(ends[0]) != sorted(ends[1]):
        return None
    return (
        f"The checkpoint has {codes(_layers(clue['unexpected']))} where {clue['type']} has "
        f"{codes(_layers(clue['missing']))}: the layers look renamed or moved since it was saved.",
        [f"For example, {code(clue['unexpected'][0])} against {code(clue['missing'][0])}."],
        "Rename the keys before loading. `strict=False` would leave those layers untrained.",
    )


def _resized(facts: Case, clue: Json) -> Explanation | None:
    if not clue["resized"]:
        return None
    first = clue["resized"][0]
    changed = [new for old, new in zip(first["saved"], first["wanted"], strict=False) if old != new]
    names = facts.settings_equal_to(changed[0], f"{first['key']} class vocab") if changed else []
    others = [each["key"] for each in clue["resized"][1:]]
    return (
        f"{code(first['key'])} is {shape(first['saved'])} in the checkpoint and "
        f"{shape(first['wanted'])} in {clue['type']}: the model was built with other sizes.",
        [
            f"{changed[0]} matches {codes(names)}." if names else "",
            f"Also of another size: {codes(others)}." if others else "",
            facts.defined_where(first["key"], "parameter") or "",
        ],
        "Build the model with the checkpoint's sizes, or drop those keys and load with "
        "`strict=False` to train them anew.",
    )


def _other(clue: Json) -> Explanation:
    return (
        f"The checkpoint is of another architecture than {clue['type']}: it lacks "
        f"{wording.count(clue['missing_count'], 'key')} and has "
        f"{clue['unexpected_count']} too many.",
        [
            f"Only in the model: {codes(_layers(clue['missing']))}." if clue["missing"] else "",
            f"Only in the checkpoint: {codes(_layers(clue['unexpected']))}."
            if clue["unexpected"]
            else "",
        ],
        "Build the model as it was when saved, or load with `strict=False` if the difference "
        "is meant.",
    )


RULE = Rule(("state-dict-mismatch",), "errors", find)
