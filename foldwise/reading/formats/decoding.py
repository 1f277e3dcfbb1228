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

BLOCK = 2**16
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
GZIP_MARK = b"\x1f\x8b"


def _open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        gzipped = file.read(2) == GZIP_MARK
    return cast(IO[bytes], gzip.open(path)) if gzipped else path.open("rb")


def _detected_encoding(path: Path) -> str:
    """Return the encoding, judged by the first lines that are not ASCII. Binary data passes for UTF-8."""
    with _open_bytes(path) as file:
        blocks = iter(lambda: file.read(BLOCK) + file.readline(BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
    return chardet.detect(sample, include_encodings=ENCODINGS)["encoding"] or "utf-8"


def is_unicode(path: Path) -> bool:
    """Return whether the file is plain ASCII, UTF-8 or UTF-16, and so needs no `encoding`."""
    return _detected_encoding(path).lower().startswith("utf")


@contextmanager
def open_text(path: Path, encoding: str | None, origin: str) -> Iterator[io.TextIOWrapper]:
    """Open the file as text, with every line ending as a line feed and with no byte-order mark."""
    remedy = "Name its encoding, as in --read encoding=cp1250, or save it as UTF-8."
    try:
        encoding = codecs.lookup(encoding or _detected_encoding(path)).name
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
