"""A guess at the encoding of a text: by chardetng, or by chardet where that has no wheel."""

import codecs
import re
from contextlib import suppress
from importlib.util import find_spec

# What spreadsheets on Windows write, by Python's names and by the web's.
_CODE_PAGES = {
    **{f"cp{number}": f"windows-{number}" for number in (874, *range(1250, 1258))},
    "cp932": "shift_jis",
    "cp949": "euc-kr",
    "gb18030": "gb18030",
    "big5hkscs": "big5",
}


def guess_encoding(sample: bytes) -> str:
    """The web's name for the encoding of these whole lines."""
    with suppress(UnicodeError):
        sample.decode("utf-8")
        return "utf-8"
    # A table's many digits, and a category in every row, would outvote its few other words.
    cells = dict.fromkeys(re.split(rb'[,;"\t\r\n]', sample))
    words = b",".join(cell for cell in cells if not cell.isascii()) + b"\n"
    if find_spec("chardetng_py"):
        import chardetng_py

        return chardetng_py.detect(words)

    import chardet

    found = chardet.detect(words, include_encodings=list(_CODE_PAGES), compat_names=False)
    return _CODE_PAGES.get(codecs.lookup(found["encoding"] or "cp1252").name, "windows-1252")
