"""What a Jupyter notebook's author wrote, as against what running it left behind."""

import json


def cell_sources(text: str) -> list[str] | None:
    """Each cell as Python: prose becomes comments. None if the text is no notebook."""
    try:
        cells = json.loads(text.removeprefix("\ufeff"))["cells"]
        sources = [(cell["cell_type"] == "code", "".join(cell["source"])) for cell in cells]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return [code if is_code else "# " + code.replace("\n", "\n# ") for is_code, code in sources]
