"""What a DataFrame's columns hold: equal rows, whole numbers, and copies of the target."""

import numpy as np
import pandas as pd

from bpxp.evaluation import rows

# As in the name "Sample no."
NUMBER = r"[ _.-]*(no\.?|nr\.?|num|number|name|code|label|index|#)"
_COPY = 0.9999  # correlation


def labels(columns: pd.DataFrame) -> np.ndarray:
    """The same label for rows that are equal in these columns. One that is all blank is alone."""
    keys = rows.labels_of(pd.util.hash_pandas_object(columns, index=False).to_numpy())
    return rows.labels_of(np.where(columns.isna().all(axis=1), -1 - np.arange(len(keys)), keys))


def is_whole(values: pd.Series) -> bool:
    return values.dtype.kind in "if" and bool((values % 1 == 0).all())


def copies(x: pd.DataFrame, target: pd.Series, classify: bool) -> list[str]:
    """The inputs that are the target again, in other units, logs or words. Not a lone one."""
    if x.shape[1] == 1:
        return []
    if not classify:
        numbers = x.select_dtypes("number").astype(float)
        with np.errstate(all="ignore"):
            forms = [target, np.log(target)] if target.min() > 0 else [target]
            alike = np.any([abs(numbers.corrwith(form)) > _COPY for form in forms], axis=0)
        return list(numbers.columns[alike])
    classes = labels(target.to_frame())
    few = (name for name in x if x[name].nunique() == classes.max() + 1)
    return [name for name in few if np.array_equal(labels(x[[name]]), classes)]
