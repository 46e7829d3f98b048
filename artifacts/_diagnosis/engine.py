"""Runs the rules over a bundle, and ranks their findings."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import get_args

from .._containment import contained
from .._records.checks import CHECKS
from .._records.findings import Finding
from .._storage.reader import BundleReader
from .._values.text import shorten
from .case import Case, read_case
from .rules.rule import Group, Rule
from .rules.table import RULES, load_rule

_MAX_CHARACTERS, _MAX_SUMMARY, _MAX_HINT = 1190, 420, 300

# For each group, the findings of every rule that answered.
_Answers = dict[Group, list[list[Finding]]]


@dataclass
class Diagnosis:
    # Causes first, then warnings.
    findings: list[Finding]
    # The rules that crashed, and whose findings may therefore be missing.
    failed_rules: list[str]
    # The files that the rules had to do without, through a fault of ours.
    unread_files: list[str] = field(default_factory=list)


def diagnose(reader: BundleReader) -> Diagnosis:
    unread: list[str] = []
    case = read_case(reader, unread.append)
    return replace(run_rules(case), unread_files=unread)


def run_rules(case: Case) -> Diagnosis:
    answers: _Answers = {group: [] for group in get_args(Group)}
    faults: dict[str, str] = {}
    for module in RULES:
        name = module.lstrip(".")
        with contained(partial(faults.setdefault, name), where=f"rule {name}"):
            rule = load_rule(module)
            is_outdone = rule.group != "silent" and answers[rule.group]
            if not is_outdone and (findings := _ask(rule, case)):
                answers[rule.group].append(findings)
    return Diagnosis(_with_checks_first(_ranked(answers), case), list(faults))


def _with_checks_first(findings: list[Finding], case: Case) -> list[Finding]:
    """A check saw the mistake itself and the whole run; a rule's warning may be only its effect."""
    checks = case.checks
    ran = [outcome.name for outcome in checks.outcomes if outcome.status in ("found", "passed")]
    settled = {finding_id for name in ran for finding_id in CHECKS.get(name, ())}
    causes = [finding for finding in findings if finding.severity == "cause"]
    named = {(finding.id, finding.module) for finding in causes}
    checked = [cut_to_length(one) for one in checks.findings if (one.id, one.module) not in named]
    others = [one for one in findings if one.severity != "cause" and one.id not in settled]
    return causes + [one for one in (*checked, *others) if one.id not in checks.silenced]


def _ask(rule: Rule, case: Case) -> list[Finding]:
    findings = rule.find(case)
    for finding in findings:
        if finding.id not in rule.ids:
            raise ValueError(f"the rule does not declare the id {finding.id!r}")
    return [cut_to_length(finding) for finding in findings]


def _ranked(answers: _Answers) -> list[Finding]:
    """Only the first rule that finds a cause gets to call it one."""
    causes: list[Finding] = []
    warnings: list[Finding] = []
    for group, answered in answers.items():
        for findings in answered:
            claimed = [finding for finding in findings if finding.severity == "cause"]
            if claimed and (not causes or group == "ranks"):
                causes = claimed
                warnings += [finding for finding in findings if finding.severity != "cause"]
            else:
                warnings += [replace(finding, severity="warning") for finding in findings]
    return causes + warnings


def cut_to_length(finding: Finding) -> Finding:
    summary, hint = shorten(finding.summary, _MAX_SUMMARY), shorten(finding.hint, _MAX_HINT)
    room = _MAX_CHARACTERS - len(summary) - len(hint) - 1
    evidence = []
    for line in dict.fromkeys(finding.evidence):
        if line and len(line) < room:
            evidence.append(line)
            room -= len(line) + 1
    # The root's path is empty.
    module = finding.module or None
    return replace(finding, module=module, summary=summary, evidence=evidence, hint=hint)
