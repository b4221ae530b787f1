"""Stream addresses without their secrets."""

import re

# Some cameras take their credentials in the path: /user=admin_password=1234_channel=1
SECRET_VALUE = re.compile(r"((?:pass\w{0,6}|pwd|psw|token|key|auth|secret)=).*", re.IGNORECASE | re.DOTALL)
HOST_FIRST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?([/?]|$)")
SCHEME = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+):/+")


def is_address(spec: str) -> bool:
    """Also true of a mistyped address, which must not be quoted as if it were a file's name."""
    return bool(SCHEME.match(spec) or re.match(r"[^/\\]{2,}[:/].*:.*@|[^/\\:]{2,}:.*@", spec))


def safe_name(spec: str) -> str:
    """An address without its user, password and query. Anything else is given back unchanged."""
    if not is_address(spec):
        return spec
    scheme = SCHEME.match(spec)
    prefix, rest = (scheme[0].lstrip(), spec[scheme.end() :]) if scheme else ("", spec)
    # Not urlsplit: people type passwords with a bare @, / or #, which it would take for the host or path.
    before, _, rest = SECRET_VALUE.sub(r"\1***", rest).rpartition("@")
    if re.search(r"\?.*=", before) or not HOST_FIRST.match(rest):  # what is left may be the end of a password
        return prefix + "***"
    return prefix + re.sub(r"\?.*", "?***", rest, flags=re.DOTALL)
