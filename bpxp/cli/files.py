"""Tables in and out: the user's files read, columns found by name, and CSV written for Excel."""

import codecs
import difflib
import io
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bpxp.cli.console import count, listed, say
from bpxp.common.atomic import destination
from bpxp.fitted.spelling import fold
from bpxp.formats.table import list_variables, read_table


def read(
    file: Path,
    target_file: Path | None,
    inputs: Sequence[str] | None,
    target: Sequence[str] | None,
    reading: Mapping[str, Any],
) -> pd.DataFrame:
    """The table. `attrs["targets"]` names the columns that the files themselves set apart."""
    given = {name: value for name, value in reading.items() if value is not None}
    if file.suffix.lower() == ".mat":
        given["variables"] = _split(given.get("variables", ())) or _variables(file, inputs, target)
    frame = read_table(file, strict=False, **given)
    *others, last = list(frame.attrs.get("variables", {}).values()) or [[]]
    frame.attrs["targets"] = last if others else []
    if target_file is None:
        return frame
    alike = given.keys() - {"text", "numbers", "types", "variables"}
    shared = alike if target_file.suffix == file.suffix else alike & {"decimal", "blanks"}
    targets = read_table(target_file, **{name: given[name] for name in shared})
    if len(targets) != len(frame):
        raise ValueError(
            f"{file.name} has {count(len(frame), 'row')} and {target_file.name} has "
            f"{len(targets):,}; both need one for each sample. Write ? for a blank target, or give "
            "--transpose if samples are in columns."
        )
    if is_unnamed(targets) or not frame.columns.intersection(targets.columns).empty:
        k = targets.shape[1]
        targets.columns = [f"target{i + 1}" for i in range(k)] if k > 1 else ["target"]
    notes = [f"{target_file.name} gives {listed(targets)}."]
    notes += [n for n in targets.attrs["notes"] if n not in frame.attrs["notes"]]
    both = beside(frame, targets)
    both.attrs = frame.attrs | {
        "targets": list(both.columns[frame.shape[1] :]),
        "notes": frame.attrs["notes"] + notes,
    }
    return both


def require_sound(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Refuse a cell that does not fit its column, but only in the columns that are needed."""
    faults = frame.attrs.get("faults", {})
    for name in names:
        if name in faults:
            raise ValueError(faults[name])


def _split(names: Iterable[str]) -> list[str]:
    return [part.strip() for name in names for part in re.split("[,，]", name) if part.strip()]


def _variables(file: Path, inputs: Sequence[str] | None, target: Sequence[str] | None) -> list[str]:
    """The variables that --inputs and --target name, and the only other array if one is unsaid."""
    arrays = [name for name, shape in list_variables(file).items() if np.prod(shape) > 1]
    x, t = ([n for n in _split(names or ()) if n in arrays] for names in (inputs, target))
    rest = [name for name in arrays if name not in x + t]
    if len(rest) == 1 and bool(x) != bool(t):
        return x + rest if x else rest + t
    return x + t if x else []


def is_unnamed(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"column\d+", name) for name in names)


def match(frame: pd.DataFrame, names: Iterable[str]) -> list[str | None]:
    """Each name's column, in any letter case, or None."""
    folded = {fold(column): column for column in frame}
    return [name if name in frame else folded.get(fold(name)) for name in names]


def says_none(frame: pd.DataFrame, names: Sequence[str] | None) -> bool:
    """Whether an option is just the word "none", and no column has that name."""
    return [name.lower() for name in names or ()] == ["none"] and not any(match(frame, ["none"]))


def announce(frame: pd.DataFrame, file: Path) -> tuple[str, str]:
    """Say what was read. Returns the same, as a report's first fact."""
    size = f"{count(len(frame), 'row')} and {count(frame.shape[1], 'column')}"
    say("\n  ".join([f"Read {size} from {file}.", *frame.attrs["notes"]]) + "\n")
    return "File", " ".join([f"{file.name}: {size}.", *frame.attrs["notes"]])


def find(frame: pd.DataFrame, names: Sequence[str] | None) -> list[str]:
    """The columns that an option names: by name, by .mat variable, or several with commas."""
    found: list[str] = []
    for given in names or ():
        for name in [given] if match(frame, [given])[0] else _split([given]):
            if columns := frame.attrs.get("variables", {}).get(name):
                found += columns
            elif column := match(frame, [name])[0]:
                found.append(column)
            elif Path(name).suffix and Path(name).is_file():
                raise ValueError(f"{name!r} is a file; give a file of targets after the table.")
            else:
                close = difflib.get_close_matches(name, list(frame), 1)
                hint = f"did you mean {close[0]!r}?" if close else f"choose among {listed(frame)}."
                raise ValueError(f"There is no column {name!r}; {hint}")
    return list(dict.fromkeys(found))


def beside(frame: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """The two side by side. An added column never takes the name of one of the user's."""
    names = dict.fromkeys(frame)
    for name in added:
        while name in names:
            name += "_"
        names[name] = None
    return pd.concat([frame, added], axis=1).set_axis(list(names), axis=1)


def check_free(paths: Iterable[Path], overwrite: bool, sources: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, an earlier result, a file being read, or a closed folder."""
    read = [source for source in sources if source and source.exists()]
    for path in paths:
        if path.exists() and any(map(path.samefile, read)):
            raise ValueError(f"{path} is being read, so write the result somewhere else.")
        if path.exists() and not overwrite:
            raise ValueError(f"{path} already exists; write somewhere else, or give --overwrite.")
        folder = next(folder for folder in path.resolve().parents if folder.exists())
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise ValueError(
                f"Cannot write in {folder}: {error.strerror}. Change --out."
            ) from error
        if path.exists():
            destination(path)


def check_folder(
    out: Path, names: Iterable[str], overwrite: bool, sources: list[Path | None]
) -> None:
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file; give --out a folder.")
    check_free([out / name for name in names], overwrite, sources)


def folder_for(file: Path, result: str) -> Path:
    return Path(f"{Path(file.name.removesuffix('.gz')).stem}-{result}")


def check_csv(out: Path | None, overwrite: bool, sources: Iterable[Path | None]) -> None:
    if out and out.suffix.lower() != ".csv":
        raise ValueError(f"The result is a CSV file, so end {out.name} with .csv.")
    check_free([out] if out else [], overwrite, sources)


def as_csv(frame: pd.DataFrame) -> bytes:
    """UTF-8 behind a byte-order mark, which Excel needs, and no text that it would run."""
    names = _inert(pa.array(list(frame))).to_pylist()
    table = pa.table([_cells(column) for _, column in frame.items()], names=names)
    pa.csv.write_csv(table, written := io.BytesIO())
    return codecs.BOM_UTF8 + written.getvalue()


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "M":  # pandas leaves out a time that is always midnight
        column = column.astype(str).where(column.notna())
    cells = pa.array(column, from_pandas=True)
    is_text = cells.type in (pa.string(), pa.large_string())
    return _inert(cells.cast(pa.string())) if is_text else cells


def _inert(text: pa.Array) -> pa.Array:
    """An apostrophe before what a spreadsheet would run. A sign or a signed number is harmless."""
    runs = pc.match_substring_regex(text, r"^(\s*[-+=@＝＋－＠]|[\t\r])")
    harmless = pc.match_substring_regex(text, r"^[-+][\d.]*$")
    return pc.if_else(pc.and_not(runs, harmless), pc.binary_join_element_wise("'", text, ""), text)
