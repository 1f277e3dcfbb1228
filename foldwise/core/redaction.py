"""Keeps the secrets of an address out of all that is shown or stored.

An address is taken apart, and only the parts that are known to be harmless are put together again. So an
option that nobody has thought of counts as a secret.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from foldwise.core.file_names import OTHER_SUFFIXES, TABLE_SUFFIXES

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
SCHEME = re.compile(r"(?:jdbc:|\w+::)?[A-Za-z][A-Za-z0-9+._-]+://")
HOST = rf"(?:\[[^\]]*\]|[^\s:/?#@,;=&\[]*)(?::(?:\d*|{VARIABLE.pattern}))?"
# People paste passwords that hold @ or / unescaped, so the login ends at the first @ that a server follows.
ADDRESS = re.compile(
    rf"(?P<scheme>{SCHEME.pattern}|{VARIABLE.pattern}://|(?={VARIABLE.pattern}))"
    r"(?:(?P<user>[^:/?&=;]*)(?::(?P<password>.*?))?@)??"
    rf"(?P<hosts>{HOST}(?:,{HOST})*)(?P<path>/[^?@;&=]*)?"
    rf"(?:\?(?P<options>(?:\w+=|{VARIABLE.pattern}).*)?)?",
    re.DOTALL,
)
# This matches an address whose start is kept in a variable, as in ${SERVER}/sales?sslpassword=x.
ADDRESS_FROM_A_VARIABLE = re.compile(rf"{VARIABLE.pattern}(?:://|.*\?[\w-]+=)")
WEB_ADDRESS = re.compile(
    rf"(?:(?P<login>[^/?#]*)@)?(?P<host>{HOST})(?P<path>/[^?#@;]*)?(?:\?(?P<options>[^#]*))?(?:#[^@]*)?"
)
# A token is a run of letters and digits that no one would type as a name, as in a link that shares a file.
TOKEN = re.compile(r"[A-Za-z0-9]{20}|(?=[A-Za-z]*\d+[A-Za-z]+\d)[A-Za-z0-9]{10}|[0-9a-fA-F-]{36}")
HARMLESS_FILE_OPTIONS = frozenset({"format", "output", "download", "dl", "raw", "gid", "versionId"})
# A store's path may hold any character, so a login needs its colon, and options start with a name and an =.
STORE_ADDRESS = re.compile(
    r"(?:(?P<login>[^:/@\[]*:.*)@)?"
    r"(?P<path>.*?)(?:\?(?P<options>[\w-]+=.*))?",
    re.DOTALL,
)
CHAIN_LINK = re.compile(r"::(?=\w+://)")  # As in zip://sales.csv::s3://bucket/all.zip.
# This matches a local file, whose options are for a driver that is not used.
# A name that starts with md: is a hosted DuckDB, and so is not local.
FILE_ADDRESS = re.compile(
    r"(?P<scheme>(?:sqlite(?:\+pysqlite)?|duckdb):///(?!md:)(?:file:)?|(?:file|local)://(?![^/]*@))"
    r"(?P<path>.*?)(?:\?\w+=.*)?"
)
ADDRESS_IN_A_TEXT = re.compile(rf"{SCHEME.pattern}\S*[^\s.,:)\]}}'\"]")
SECRET_NAME = r"\w*(?:password|passwd|pwd|secret|token|accountkey|api_?key)"
# "host=db password=x" and "Server=db;Pwd=x" are not addresses, but people type them as a source. An
# error also quotes the user's line of Python, such as connect(password="x") or {"token": "x"}.
SECRET_SETTING = re.compile(
    rf"(?i)((?:^|[\s;?&/(,]){SECRET_NAME}\s*=\s*|['\"]{SECRET_NAME}['\"]:\s*(?=['\"]))"
    r"('[^']*'|\"[^\"]*\"|[^\s;&]+)"
)
# This matches what is left of a login when the scheme is mistyped or missing.
STRAY_PASSWORD = re.compile(r"(?<=\w):[^\s:/\\]+@")
# These options only say where and how to connect. Some name a file of secrets, but do not show its content.
HARMLESS_OPTIONS = frozenset(
    {
        *("host", "hostaddr", "port", "dbname", "user", "service", "passfile", "application_name"),
        *("fallback_application_name", "connect_timeout", "client_encoding", "target_session_attrs"),
        *("load_balance_hosts", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
        *("tcp_user_timeout", "channel_binding", "require_auth", "requirepeer", "requiressl", "sslmode"),
        *("sslnegotiation", "sslcompression", "sslcert", "sslcertmode", "sslkey", "sslrootcert", "sslcrl"),
        *("sslcrldir", "sslsni", "ssl_min_protocol_version", "ssl_max_protocol_version", "gssencmode"),
        *("gsslib", "gssdelegation", "krbsrvname", "min_protocol_version", "max_protocol_version"),
        *("oauth_issuer", "oauth_client_id", "oauth_scope", "ssl"),
        *("charset", "unix_socket", "read_default_file", "read_default_group", "read_timeout", "ssl_ca"),
        *("write_timeout", "ssl_cert", "ssl_key", "ssl_verify_cert", "ssl_verify_identity", "ssl_disabled"),
        *("driver", "encrypt", "trustservercertificate", "trusted_connection", "service_name", "database"),
        *("schema", "catalog", "warehouse", "role", "authenticator", "private_key_file", "http_path"),
        *("location", "credentials_path", "s3_staging_dir", "work_group", "protocol", "secure"),
    }
)
# The option `options` can set anything on the server, and these settings are the usual harmless ones.
HARMLESS_SETTINGS = re.compile(
    r"(?i)(?:\s*(?:-c\s*|--)?(?:search_path|role|endpoint|timezone|\w+_timeout)=\S+(?!\S))+\s*"
)
MASK = "***"


@dataclass(frozen=True)
class Address:
    """An address in two parts: one that may be shown, and one that only the driver may see."""

    public: str
    secrets: dict[str, str]  # By the name of the option. The login's password is called "password".

    @classmethod
    def parse(cls, address: str, decode: Callable[[str], str] = unquote) -> "Address | None":
        """Return the address in its two parts, or None if its secrets cannot be told from the rest.

        `decode` unescapes the value of an option.
        """
        parts = ADDRESS.fullmatch(address)
        if not parts:
            return None
        secrets = {}
        harmless = []
        for option in filter(None, (parts["options"] or "").split("&")):
            name, _, value = option.partition("=")
            if _is_harmless(name, unquote(value)):
                harmless.append(option)
            else:
                secrets[name] = decode(value)
        if parts["password"]:
            secrets.setdefault("password", unquote(parts["password"]))
        login = f"{parts['user']}@" if parts["user"] else ""
        options = f"?{'&'.join(harmless)}" if harmless else ""
        return cls(f"{parts['scheme']}{login}{parts['hosts']}{parts['path'] or ''}{options}", secrets)


def _is_harmless(name: str, value: str) -> bool:
    """Return whether this option of a database's address is known to hold no secret."""
    if VARIABLE.fullmatch(name) and not value:
        return True
    if name == "options":
        return HARMLESS_SETTINGS.fullmatch(value) is not None
    return name.lower() in HARMLESS_OPTIONS and "=" not in value


def public_address(source: str) -> str:
    """Return a source or an address as it may be stored and shown, and read again by a later run.

    A `${VARIABLE}` is no secret, and stays. So does the path of a file.
    """
    file = FILE_ADDRESS.fullmatch(source)
    if file:
        return file["scheme"] + file["path"]
    scheme = SCHEME.match(source)
    if not (scheme or ADDRESS_FROM_A_VARIABLE.match(source)):
        # A folder such as token=a/ is part of a path. A connection string has a space or a semicolon.
        is_connection_string = re.search(r"=.*[\s;]\w+\s*=", source)
        return _masked(source) if is_connection_string else source
    start = scheme[0] if scheme else ""
    if is_web(start):
        return start + _public_web_address(source.removeprefix(start))
    if is_store_scheme(start):
        link, *rest = CHAIN_LINK.split(source, maxsplit=1)
        return "::".join(
            [start + _public_store_address(link.removeprefix(start)), *map(public_address, rest)]
        )
    place, _, options = source.partition("?")
    if not start and _names_tables(place) and "://" not in place:
        # The variable holds the start of a store's address, as in ${BUCKET}/sales.csv?sig=x.
        return place + _public_options(options)
    address = Address.parse(source)
    return _with_variables(address, source) if address else start + MASK


def is_web(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def is_store_scheme(address: str) -> bool:
    """Return whether the address starts with a scheme that fsspec knows, with or without its driver."""
    if not SCHEME.match(address):
        return False
    from fsspec import available_protocols

    return address.partition("://")[0].lower() in available_protocols()


def _public_web_address(address: str) -> str:
    """Return what may be shown of a web address, which is given without its scheme.

    Any part but the host may be a token, as a webhook's path is. So the path stays only where it names a
    table's file, or where a variable shows that the secret is kept elsewhere.
    """
    parts = WEB_ADDRESS.fullmatch(address)
    if not parts:
        return MASK
    path = parts["path"] or ""
    options = _public_options(parts["options"])
    login = _public_login(parts["login"])
    if not (_names_tables(path) or VARIABLE.search(login + parts["host"] + path + options)):
        return parts["host"]
    folders = (MASK if TOKEN.search(VARIABLE.sub("", part)) else part for part in path.split("/"))
    public_path = "/".join(folders)
    if public_path.endswith(MASK):
        return parts["host"]
    return login + parts["host"] + public_path + options


def _names_tables(path: str) -> bool:
    return path.lower().endswith((*TABLE_SUFFIXES, *OTHER_SUFFIXES))


def _public_store_address(address: str) -> str:
    """Return what may be shown of a store's address, which is given without its scheme."""
    parts = STORE_ADDRESS.fullmatch(address)
    assert parts  # Any text is a path.
    return _public_login(parts["login"]) + parts["path"] + _public_options(parts["options"])


def _public_login(login: str | None) -> str:
    """Return the login and its @, masked unless its last part is a variable."""
    if login is None:
        return ""
    return f"{login if VARIABLE.fullmatch(login.split(':', 1)[-1]) else MASK}@"


def _public_options(options: str | None) -> str:
    """Return the options as typed if all are harmless, and otherwise a mask.

    They are never just dropped, since without them the address may name other rows.
    """
    if not options:
        return ""
    for option in options.split("&"):
        name, has_value, value = option.partition("=")
        is_variable = VARIABLE.fullmatch(value if has_value else name)
        if not (is_variable or (name in HARMLESS_FILE_OPTIONS and "=" not in value)):
            return f"?{MASK}"
    return f"?{options}"


def _with_variables(address: Address, source: str) -> str:
    """Return the address's public part, with those of its secrets that are only names of variables."""
    variables = {name: value for name, value in address.secrets.items() if VARIABLE.fullmatch(value)}
    if variables == address.secrets:
        return source
    if "options" in address.secrets:
        # Settings may decide which rows are seen, so a later run must not go ahead without them.
        variables.setdefault("options", "${PGOPTIONS}")
    return with_options(address.public, variables)


def with_options(address: str, options: Mapping[str, str]) -> str:
    """Return the address with these options, whose values are already escaped, after any that it has."""
    for name, value in options.items():
        address += f"{'&' if '?' in address else '?'}{name}={value}"
    return address


def redacted(message: str, address: str = "") -> str:
    """Return a message without the secrets of any address in it.

    A driver may quote the `address` that it was given, or a piece of it, so those are looked for too.
    """
    if address:
        message = message.replace(address, public_address(address))
        for piece in sorted(_secret_pieces(address), key=len, reverse=True):
            message = re.sub(rf"(?<![^\W_]){re.escape(piece)}(?![^\W_])", MASK, message)
    message = ADDRESS_IN_A_TEXT.sub(lambda found: public_address(found[0]), message)
    return STRAY_PASSWORD.sub(lambda found: found[0] if "${" in found[0] else "@", _masked(message))


def _secret_pieces(address: str) -> set[str]:
    """Return each run of the address's characters that its public form lacks, as typed and as decoded."""

    def pieces(text: str) -> set[str]:
        return {piece for form in (text, unquote(text)) for piece in re.split(r"[\s:/?#@&=;]", form) if piece}

    # A later option may be the tail of a secret that holds an &, but the first one's name cannot be.
    parsed = Address.parse(address)
    first_option = list(parsed.secrets)[:1] if parsed else []
    return pieces(address) - pieces(public_address(address)) - {"password", "sslpassword", *first_option}


def _masked(text: str) -> str:
    """Return the text with the value of each setting such as password=x masked, unless it is a variable."""
    return SECRET_SETTING.sub(lambda found: found[0] if VARIABLE.match(found[2]) else found[1] + MASK, text)
