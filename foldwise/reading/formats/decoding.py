"""Opens a file, plain or gzipped, as text."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import chardet

from foldwise.core.errors import InputError
from foldwise.reading.parsing.code_pages import WINDOWS_1252, likelier_code_page
from foldwise.reading.raw_table import RawTable

BLOCK = 2**16
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", WINDOWS_1252]
GZIP_MARK = b"\x1f\x8b"


def _open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        gzipped = file.read(2) == GZIP_MARK
    return cast(IO[bytes], gzip.open(path)) if gzipped else path.open("rb")


def _sample(path: Path) -> bytes:
    """Return the file's first block of lines that is not all ASCII, or no bytes if there is none."""
    with _open_bytes(path) as file:
        blocks = iter(lambda: file.read(BLOCK) + file.readline(BLOCK), b"")
        return next((block for block in blocks if not block.isascii()), b"")


def _detected_encoding(sample: bytes) -> str:
    """Return which of ENCODINGS the sample is in. Binary data passes for UTF-8."""
    return codecs.lookup(chardet.detect(sample, include_encodings=ENCODINGS)["encoding"] or "utf-8").name


def _checked_encoding(path: Path, origin: str) -> str:
    """Return the file's encoding. Raise InputError if its words would be garbled in Windows-1252."""
    sample = _sample(path)
    encoding = _detected_encoding(sample)
    other = likelier_code_page(sample) if encoding == WINDOWS_1252 else None
    if other:
        raise InputError(
            f"{origin}: it is not UTF-8, and its words look like the code page {other} rather than "
            "Windows-1252. The wrong code page would garble them. Name the right one, as in "
            f"--read encoding={other} or --read encoding=cp1252, or save the file as UTF-8."
        )
    return encoding


def is_unicode(path: Path) -> bool:
    """Return whether the file is plain ASCII, UTF-8 or UTF-16, and so needs no `encoding`."""
    return _detected_encoding(_sample(path)).startswith("utf")


@contextmanager
def open_text(path: Path, encoding: str | None, origin: str) -> Iterator[io.TextIOWrapper]:
    """Open the file as text, with every line ending as a line feed and with no byte-order mark."""
    remedy = "Name its encoding, as in --read encoding=cp1250, or save it as UTF-8."
    try:
        encoding = codecs.lookup(encoding or _checked_encoding(path, origin)).name
        codec = "utf-8-sig" if encoding == "utf-8" else encoding
        with _open_bytes(path) as file, io.TextIOWrapper(file, codec) as text:
            yield text
    except UnicodeError as error:
        raise InputError(f"{origin}: it is not {encoding} text ({error}). {remedy}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{origin}: it is damaged or cut short ({error}). Export it again.") from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"{origin}: there is no encoding called {encoding!r}. {remedy}") from None


@contextmanager
def open_table_text(path: Path, encoding: str | None, raw: RawTable) -> Iterator[io.TextIOWrapper]:
    """Open the file as `open_text` does, and record in `raw` if Windows-1252 had to be assumed."""
    with open_text(path, encoding, raw.origin) as text:
        if not encoding and text.encoding == WINDOWS_1252:
            raw.assumed_encoding = True
            raw.note(
                "The file is not Unicode, so Windows-1252 was assumed. If words are misspelt, set `encoding`."
            )
        yield text
