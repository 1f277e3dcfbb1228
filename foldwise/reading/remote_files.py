"""Lists, fetches and stores the files of an fsspec address, such as s3://bucket/sales/*.parquet."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import fsspec

from foldwise.core.errors import InputError
from foldwise.core.file_names import as_glob, fits_pattern, is_shown, tables_in
from foldwise.core.redaction import CHAIN_LINK, MASK, is_web, public_address
from foldwise.reading.extras import install_command
from foldwise.reading.variables import expanded, public_cause

CONNECT_SECONDS = 10
SILENT_SECONDS = 120
# These are the stores' names for the time of a file's last change, or a tag that changes with its content.
SIGNS_OF_CHANGE = (
    *("ETag", "etag", "LastModified", "Last-Modified", "last_modified", "mtime", "modified", "modify"),
    *("modificationTime", "updated", "generation", "CRC"),
)
# These show an object only once all of it has arrived. Other stores get a draft, which is then renamed.
OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oci", "oss", "tos"})
# These modules are installed by a package of another name.
PACKAGES = {"smbclient": "smbprotocol", "webdav4": "webdav4[fsspec]"}
URL_CHARACTERS = "%/:?#[]@!$&'()*+,;="
CHECK_THE_STORE = "Check the address, the credentials in the environment, and that the store can be reached."

# A Listing maps each file's path within the source to its details, such as its full `name` and its `size`.
Listing = dict[PurePosixPath, dict[str, Any]]


class RemoteFiles:
    """The file, folder or pattern that an address names. Whatever goes wrong is an InputError."""

    def __init__(self, source: str) -> None:
        self.origin = public_address(source)
        self._source = source
        self._address = expanded(source)
        self._protocol = self._address.partition("://")[0].lower()
        self._is_web = is_web(self._address)
        self._require_whole_address()
        self._require_driver()
        with self._as_input_error("it cannot be opened", CHECK_THE_STORE):
            self._store, self._path = self._open()

    def listing(self) -> Listing:
        """Return the files that the address names now, in order. There are none for a missing file."""
        with self._as_input_error("it cannot be read", CHECK_THE_STORE):
            self._store.invalidate_cache()
            try:
                return self._web_listing() if self._is_web else self._store_listing()
            except FileNotFoundError as error:
                # The web's file system gives this error for any other, which it keeps as the cause.
                if self._is_web and error.__cause__ and getattr(error.__cause__, "status", None) != 404:
                    raise error.__cause__ from None
                return {}

    def states(self) -> list[tuple[object, ...]] | None:
        """Return each file's name, size and time of change, or None if the store does not tell the time."""
        listing = self.listing()
        if not all(map(_signs_of_change, listing.values())):
            return None
        return _states(listing)

    def fetch(self, folder: Path) -> dict[PurePosixPath, Path]:
        """Copy the files into an empty folder, and return each copy by its path within the source."""
        if self._is_web and not self._is_web_index:
            # Only one request is made, since a signed address may allow no other method, and no second use.
            return {self._web_name: self._copy(self._path, folder / "0" / self._web_name)}
        listing = self.listing()
        if not listing:
            raise self._not_found_error()
        copies = {
            # A store's names may hold "..", so only the last part of each is used.
            name: self._copy(facts["name"], folder / str(place) / name.name)
            for place, (name, facts) in enumerate(listing.items())
        }
        if _states(self.listing()) != _states(listing):
            raise InputError(f"{self.origin}: it changed while it was read. Try again once it is complete.")
        for name, copy in copies.items():
            if listing[name].get("size") not in (None, copy.stat().st_size):
                raise InputError(f"{self.origin}: only a part of {name} arrived. Try again.")
        return copies

    @property
    def name(self) -> str:
        """Return the last part of the path, whose ending gives a new file's format."""
        return PurePosixPath(self._path).name

    def require_writable(self) -> None:
        if self._is_web or CHAIN_LINK.search(self._address):
            raise InputError(
                f"{self.origin}: scores cannot be written to a web address or a chained (::) address. "
                "Give a file's path, a database, or an object store's own address, such as s3://bucket/scores.csv."
            )
        if re.search(r"[*?]", self._path):
            raise InputError(f"{self.origin}: it is a pattern. Name one file to write.")

    def store(self, file: Path) -> None:
        """Put a local file at the address, whole or not at all."""
        with self._as_input_error("it cannot be written", f"No part of it was stored. {CHECK_THE_STORE}"):
            if self._protocol in OBJECT_STORES:
                self._store.put_file(str(file), self._path)
                return
            folder = self._path.rpartition("/")[0]
            draft = f"{folder}/.draft-{uuid.uuid4().hex}"
            try:
                self._store.makedirs(folder, exist_ok=True)
                self._store.put_file(str(file), draft)
                self._store.mv(draft, self._path)
            except BaseException:
                with suppress(Exception):
                    self._store.rm_file(draft)
                raise

    def is_part_of(self, source: str) -> bool:
        """Return whether a file at this address would be read as `source`, or as a part of it.

        Only the addresses are compared, so no request is made.
        """
        # The last link of a chain such as zip://a.csv::s3://bucket/all.zip is the stored file.
        address = public_address(CHAIN_LINK.split(expanded(source))[-1]).replace(f"{MASK}@", "")
        file = PurePosixPath(self._path)
        if is_web(address):
            # A signed address has the bucket at the start of its path, or of its host's name.
            parts = urlsplit(address)
            key = unquote(parts.path)
            return self._path in (key.lstrip("/"), (parts.hostname or "").partition(".")[0] + key)
        own = self._store.protocol
        own_protocols = [own] if isinstance(own, str) else own
        if address.partition("://")[0].lower() not in own_protocols:
            return False
        path = PurePosixPath(self._store._strip_protocol(address))
        return is_shown(file, path) or fits_pattern(file, path)

    def _require_whole_address(self) -> None:
        is_host_alone = self._is_web and not any(urlsplit(self._address)[2:4])
        if MASK in self._source or is_host_alone:
            raise InputError(
                f"{self.origin}: a part of the address is missing, because foldwise never stores a part "
                "that may be a secret. Put the whole address in an environment variable, and give it as "
                "${VARIABLE}."
            )

    def _require_driver(self) -> None:
        for protocol in re.findall(r"(?:^|::)(\w+)://", self._address):
            try:
                fsspec.get_filesystem_class(protocol.lower())
            except ImportError as error:
                module = (getattr(error.__cause__, "name", None) or "").partition(".")[0]
                command = install_command(PACKAGES.get(module, module.replace("_", "-")))
                remedy = f"Add it to foldwise's environment: {command}" if module else str(error)
                raise InputError(f"{self.origin}: {protocol}:// needs a driver. {remedy}") from None
            except ValueError:
                raise InputError(
                    f"{self.origin}: {protocol}:// is not a known store. Check the address."
                ) from None

    def _open(self) -> tuple[Any, str]:
        """Return the fsspec file system of the address, and the path within it."""
        address = self._protocol + self._address[len(self._protocol) :]
        # A kept instance would hold on to old listings, credentials and connections.
        options: dict[str, Any] = {"skip_instance_cache": True}
        if not self._is_web:
            return fsspec.url_to_fs(address, **options)
        import aiohttp

        # By default a download is cut off after five minutes, and proxies and ~/.netrc are ignored.
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=SILENT_SECONDS)
        options["client_kwargs"] = {"timeout": timeout, "trust_env": True}
        # A signature covers the address as it is spelt, so it must not be encoded afresh.
        return fsspec.filesystem("http", encoded=True, **options), quote(address, safe=URL_CHARACTERS)

    def _store_listing(self) -> Listing:
        fixed_part = re.split(r"[*?](?!versionId=)", self._path)[0]
        if fixed_part != self._path:
            folder = PurePosixPath(fixed_part.rpartition("/")[0])
            files = _files(self._store.glob(as_glob(self._path), detail=True))
            # As on a disk, a wildcard passes over hidden names and the lock file of an open workbook.
            hidden = re.compile(r"(^|/)(\.|~\$)")
            names = sorted(file for file in files if not hidden.search(str(file.relative_to(folder))))
        else:
            facts = self._store.info(self._path)
            if facts["type"] != "directory":
                return {PurePosixPath(self.name.partition("?")[0]): facts | {"name": self._path}}
            folder = PurePosixPath(self._path)
            files = _files(self._store.find(self._path, detail=True))
            names = tables_in(folder, files)
        return {name.relative_to(folder): files[name] for name in names}

    @property
    def _is_web_index(self) -> bool:
        """Return whether the address is a folder or a pattern, whose files are the links on a page."""
        parts = urlsplit(self._path)
        return not parts.query and ("*" in parts.path or parts.path.endswith("/"))

    @property
    def _web_name(self) -> PurePosixPath:
        # The name is shown, and may be a token, so only its ending is kept.
        return PurePosixPath("table" + "".join(PurePosixPath(urlsplit(self._path).path).suffixes[-2:]))

    def _web_listing(self) -> Listing:
        if not self._is_web_index:
            return {self._web_name: self._store.info(self._path)}
        folder = self._path.partition("*")[0].rpartition("/")[0] + "/"
        is_pattern = "*" in self._path
        links = self._store.glob(self._path) if is_pattern else self._store.find(self._path)
        files = {PurePosixPath(unquote(link.removeprefix(folder))): link for link in links if link[-1] != "/"}
        names = sorted(files) if is_pattern else tables_in(PurePosixPath(), files)
        return {name: self._store.info(files[name]) for name in names}

    def _copy(self, remote: str, local: Path) -> Path:
        with self._as_input_error("it cannot be read", CHECK_THE_STORE):
            local.parent.mkdir()
            try:
                self._store.get_file(remote, str(local))
            except FileNotFoundError:
                raise self._not_found_error() from None
        return local

    def _not_found_error(self) -> InputError:
        return InputError(f"{self.origin}: there is no such file, nor a folder of tables. Check the address.")

    @contextmanager
    def _as_input_error(self, finding: str, remedy: str) -> Iterator[None]:
        """Turn any error in the block into an InputError with the `finding`, its cause and the `remedy`."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Each store's library has errors of its own.
            cause = public_cause(error, self._source)
            raise InputError(f"{self.origin}: {finding} ({cause}). {remedy}") from None


def _files(found: dict[str, dict[str, Any]]) -> Listing:
    """Return the entries of an fsspec listing that are files, each with its full `name`."""
    # Some tools stand for a folder by an empty object whose name ends in a slash.
    return {
        PurePosixPath(name): facts | {"name": name}
        for name, facts in found.items()
        if facts["type"] != "directory" and not name.endswith("/")
    }


def _signs_of_change(facts: dict[str, Any]) -> list[str]:
    """Return the times and tags in a file's details that change when its content does."""
    return [str(facts[sign]) for sign in SIGNS_OF_CHANGE if facts.get(sign)]


def _states(listing: Listing) -> list[tuple[object, ...]]:
    return [(str(name), facts.get("size"), *_signs_of_change(facts)) for name, facts in listing.items()]
