"""For an error without a cause: what went quietly wrong before it, and which library raised it."""

from ...._records.findings import Finding
from ...._values.text import code, shorten
from ...case import Case
from ...provenance.versions import libraries_called
from ...version_wording import against_the_project, install_as_pinned
from ...wording import quoted
from ..rule import Rule


def find(case: Case) -> list[Finding]:
    return [*_other_versions(case), *_quiet_failures(case)] if case.errors else []


def _other_versions(case: Case) -> list[Finding]:
    called = libraries_called(case)
    unmet = [library for library in called if library.unmet_pin]
    unpinned = [library for library in called if not any(pin.specifier for pin in library.pins)]
    lines = [against_the_project(case, library) for library in unmet or unpinned[:1]]
    if not any(lines):
        return []
    hint = "If the code is older than that release, try a release of its time."
    return [
        Finding(
            id="library-version",
            summary=lines[0],
            evidence=[*lines[1:], "Nothing shows that the version is the cause."],
            hint=install_as_pinned(unmet[0]) if unmet else hint,
        )
    ]


def _quiet_failures(case: Case) -> list[Finding]:
    touched = case.touched
    lines = [
        *(
            f"{code(shorten(child.command, 80))} exited with code {child.exit_code}, on "
            f"{quoted(case, child.site)}."
            for child in reversed(touched.failed_children)
        ),
        *(
            f"The listing of {code('/'.join(filter(None, (listing.folder, listing.pattern))))} "
            f"finds nothing, on {quoted(case, listing.site)}."
            for listing in reversed(touched.empty_listings)
        ),
        *(
            f"The import of {code(failed.name)} failed, on {quoted(case, failed.site)}."
            for failed in reversed(touched.failed_imports)
            if failed.site != case.first_site
        ),
    ]
    if not lines:
        return []
    return [
        Finding(
            id="quiet-failure",
            summary=f"Something failed earlier without stopping the run. {lines[0]}",
            evidence=lines[1:5],
            hint="It may have nothing to do with the error; check whether the code needs it.",
        )
    ]


RULE = Rule(ids=("library-version", "quiet-failure"), group="errors", find=find)
