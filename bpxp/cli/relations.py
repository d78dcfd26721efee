"""Which of a table's rows belong together: as `--group` says, or as the table shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bpxp.cli.console import count, listed
from bpxp.cli.files import find, says_none
from bpxp.evaluation import columns, ids, rows, specimens
from bpxp.formats.table import source_rows

_MANY_CATEGORIES = 6  # fewer are most likely the levels of a factor


class Relations(NamedTuple):
    groups: np.ndarray | None  # a label for each row
    reason: str
    unusable: dict[str, str]  # columns that only say which group or reading a row is, and why


def relate(
    table: pd.DataFrame, learn: pd.Index, inputs: list[str], group: Sequence[str] | None
) -> Relations:
    """For the rows to `learn` from. The table has every row, and every column but the targets."""
    if says_none(table, group):
        return Relations(None, "", {})
    names = find(table, group)
    naming = [name for name in table if name in names or ids.is_id_name(name)]
    table = table.assign(**{name: ids.filled_down(table[name]) for name in naming}).loc[learn]
    if names:
        return _as_asked(table[names])

    found, unusable = list[tuple[np.ndarray, str]](), {}
    if counter := ids.replicate_counter(table[inputs]):
        found.append((counter[1], f"all but {counter[0]} the same"))
        unusable[counter[0]] = "replicate numbers"
    if name := ids.repeating_id(table.drop(columns=list(unusable))):
        found.append((columns.labels(table[[name]]), f"the same {name}"))
        unusable[name] = "groups"
    elif shared := specimens.shared_measurements(table[[n for n in inputs if n not in unusable]]):
        found.append((columns.labels(table[shared]), f"the same {listed(shared)}"))
        unusable |= dict.fromkeys(specimens.numbering(table[shared]), "groups")
    elif name := ids.run_id(table):
        found.append((columns.labels(table[[name]]), f"the same {name}"))
        unusable[name] = "groups"
    if not found:
        return Relations(None, "", {})
    groups, reason = found[-1]
    joined = rows.in_either(found[0][0], groups)
    return _found(joined if joined.max() + 1 >= ids.FEWEST_GROUPS else groups, reason, unusable)


def _as_asked(names: pd.DataFrame) -> Relations:
    if (blank := names.isna().all(axis=1)).any():  # left alone, it might be tested on its twins
        raise ValueError(
            f"Row {source_rows(names[blank])[0]} has no {listed(names)}, which --group needs. "
            "Type its group there, or a name of its own if it stands alone."
        )
    groups = columns.labels(names)
    if not groups.any():
        raise ValueError(f"Every row has the same {listed(names)}; give another --group.")
    idle = [n for n in names if names[n].dtype.kind == "O" or ids.is_id_name(n)]
    return _found(groups, f"the same {listed(names)}", dict.fromkeys(idle, "groups"))


def familiar(x: pd.DataFrame) -> list[str]:
    """Categories that may well be batches or people, of which new rows would have new ones."""
    text = x[[name for name in x if x[name].dtype.kind == "O"]]
    return [n for n in text if ids.is_id_name(n) or text[n].nunique() >= _MANY_CATEGORIES]


def _found(groups: np.ndarray, reason: str, unusable: dict[str, str]) -> Relations:
    size = count(int(groups.max()) + 1, "group")
    return Relations(groups if groups.any() else None, f"{size} of rows with {reason}", unusable)
