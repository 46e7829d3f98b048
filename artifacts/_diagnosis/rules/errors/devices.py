"""A device that was asked for, and that this machine or this build of torch does not have."""

from ...._records.findings import Finding
from ...._records.site import Place
from ...._values.text import code
from ...case import Case
from ...provenance.trails import is_explained, root, traced
from ...raised import NO_SUCH_DEVICE, error_says
from ...trail_advice import advice
from ...trail_wording import explained
from ...wording import count, quoted, sentence
from ..rule import Rule

_FALLBACK = 'Choose the device with `"cuda" if torch.cuda.is_available() else "cpu"`.'


def find(case: Case) -> list[Finding]:
    site = case.first_site
    if site is None or not error_says(case, NO_SUCH_DEVICE):
        return []
    chosen = next((one for one in case.origins.suspects if is_explained(one)), None)
    is_loading = error_says(case, "deserialize") is not None
    asks = "loads tensors that were saved on a GPU" if is_loading else "asks for a device"
    finding = Finding(
        id="missing-device",
        severity="cause",
        summary=sentence(f"{quoted(case, site)} {asks} that is not here: {_what_there_is(case)}"),
        evidence=explained(case, chosen),
        hint='Pass `map_location="cpu"` to `torch.load`.' if is_loading else _FALLBACK,
        origin=Place(site.file, site.line),
    )
    if chosen is not None and root(chosen).kind not in ("literal", "unknown", "call", "built"):
        finding.hint = advice(chosen)
    return [traced(case, finding, chosen)]


def _what_there_is(case: Case) -> str:
    environment = case.environment
    if error_says(case, "not linked with support|not compiled with") or not environment.cuda:
        return f"torch {environment.torch} is built without it"
    visible = environment.variables.get("CUDA_VISIBLE_DEVICES")
    masked = "" if visible is None else f", with {code(f'CUDA_VISIBLE_DEVICES={visible}')}"
    return f"torch sees {count(len(environment.devices), 'GPU')}{masked}"


RULE = Rule(ids=("missing-device",), group="errors", find=find)
