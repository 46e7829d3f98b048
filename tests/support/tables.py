"""Tables of named cases, of which CI has time for only the first few."""

import pytest


def cases(names, table, *, quick):
    """Parametrizes a test by the table's values. All but the first `quick` are marked slow."""
    rows = [
        pytest.param(
            *(row if "," in names else [row]),
            id=name,
            marks=pytest.mark.slow if position >= quick else (),
        )
        for position, (name, row) in enumerate(table.items())
    ]
    return pytest.mark.parametrize(names, rows)
