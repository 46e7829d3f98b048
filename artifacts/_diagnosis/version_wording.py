"""Sentences about installed libraries and the project's pins."""

from .._records.pins import Pin
from .._values.text import code
from .case import Case
from .provenance.versions import Library


def pin_place(pin: Pin) -> str:
    return pin.file + (f" (line {pin.line})" if pin.line else "")


def asked_for(pin: Pin) -> str:
    is_exact = pin.specifier.startswith("==") and "," not in pin.specifier
    wanted = f"pins {pin.specifier[2:]}" if is_exact else f"asks for {code(pin.specifier)}"
    return f"{pin_place(pin)} {wanted}"


def against_the_project(case: Case, library: Library) -> str:
    """The installed version against the project's pin, else the date of its code."""
    uses = f"This {'runs on' if library.name == 'Python' else 'calls'} {library}"
    if library.unmet_pin is not None:
        return f"{uses}; {asked_for(library.unmet_pin)}."
    if any(pin.specifier for pin in library.pins):
        return f"{uses}, which the project's requirements allow."
    if case.git.commit_date:
        return f"{uses}; the project pins no version, and its commit is of {case.git.commit_date}."
    return ""


def install_as_pinned(library: Library) -> str:
    pin = library.unmet_pin
    if pin is None:
        return ""
    if library.name == "Python":
        return f"Use the Python that {pin.file} asks for."
    return (
        f"Install what the project asks for: {code(f'pip install {pin.name + pin.specifier!r}')}."
    )
