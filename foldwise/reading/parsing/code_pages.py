"""Notices text that was saved in one code page and read in another.

A file does not name its code page, and text that is not Unicode is read as Windows-1252. Letting a detector
choose among all code pages is no cure, since that misreads about one small Windows-1252 table in ten.
"""

import re
import unicodedata
from contextlib import suppress

import chardet

WINDOWS_1252 = "cp1252"
OTHER_CODE_PAGES = (
    *("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "gb18030", "cp950", "cp949", "euc_jp", "iso8859_2", "koi8_r", "mac_roman", "cp850"),
)
# The second byte of a Chinese or Japanese character may be any ASCII character from @ on.
WORD = re.compile(rb"[@-~\x80-\xff]{2,}")
WESTERN_TEXT = re.compile(r"[\0-\x7fÀ-ÿ]+")
# With less evidence than this, chardet also doubts real Windows-1252 text, such as Italian or Albanian.
FEWEST_NON_ASCII_BYTES = 4
SMALLEST_LEAD_IN_CONFIDENCE = 0.08


def likelier_code_page(sample: bytes) -> str | None:
    """Return a code page that fits these bytes clearly better than Windows-1252 does, or None."""
    # A table's numbers and repeated cells would drown out the few words that show its language.
    words = b" ".join(word for word in dict.fromkeys(WORD.findall(sample)) if not word.isascii())
    if sum(byte > 127 for byte in words) < FEWEST_NON_ASCII_BYTES:
        return None
    guesses = chardet.detect_all(
        words + b" ",
        ignore_threshold=True,
        compat_names=False,
        include_encodings=[WINDOWS_1252, *OTHER_CODE_PAGES],
    )
    confidences = {guess["encoding"]: guess["confidence"] for guess in guesses}
    best = guesses[0]["encoding"]
    if not best or confidences[best] - confidences.get(WINDOWS_1252, 0) <= SMALLEST_LEAD_IN_CONFIDENCE:
        return None
    reads_the_same = words.decode(best, "replace") == words.decode(WINDOWS_1252, "replace")
    return None if reads_the_same else best


def other_readings(text: str) -> dict[str, str]:
    """Return what text that was read as Windows-1252 is in other encodings, each with the first such one.

    For "Plzeò" that includes "Plzeň", with cp1250. Readings that nobody would write are left out.
    """
    readings: dict[str, str] = {}
    # One byte alone says too little: £ in Windows-1252 is Ł in Windows-1250.
    for other in ("utf-8", *OTHER_CODE_PAGES) if len(text) > 1 else ():
        with suppress(UnicodeError):
            readings.setdefault(text.encode(WINDOWS_1252).decode(other), other)
    # Mac Roman and cp850 have Western letters in other places, but "käik" must not pass for "kõik".
    is_western = WESTERN_TEXT.fullmatch(text)
    return {
        reading: other
        for reading, other in readings.items()
        if reading != text and _is_writing(reading) and not (is_western and WESTERN_TEXT.fullmatch(reading))
    }


def _is_writing(text: str) -> bool:
    """Return whether the text is printable and composed, with no stray capital as in "CÈret"."""
    words = [word for word in re.findall(r"[^\W\d_]+", text) if not word.isascii()]
    has_usual_case = all(word[1:] == word[1:].lower() or word == word.upper() for word in words)
    return has_usual_case and text.isprintable() and unicodedata.is_normalized("NFC", text)
