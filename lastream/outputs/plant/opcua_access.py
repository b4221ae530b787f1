"""The OPC UA server's one user, and the certificate with which it encrypts."""

import os
import socket
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

import platformdirs
from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID

from lastream.config.links.link import read_secret
from lastream.config.links.opcua import PASSWORD_VARIABLE, USERNAME_VARIABLE, OpcUaSettings
from lastream.values.errors import ConfigError

OWN_CERTIFICATE_DAYS = 7300  # a line must not stop because its certificate has expired


@dataclass(frozen=True, slots=True)
class OpcUaAccess:
    username: str = field(repr=False)
    password: str = field(repr=False)
    key: RSAPrivateKey = field(repr=False)
    certificate: x509.Certificate
    uri: str  # of the application, which clients compare with the one in the certificate


def load_access(settings: OpcUaSettings) -> OpcUaAccess | None:
    """Load the user and the certificate. Returns None for a server on loopback with no user. Raises ConfigError."""
    username = read_secret(USERNAME_VARIABLE)
    password = read_secret(PASSWORD_VARIABLE)
    variables = f"{USERNAME_VARIABLE} and {PASSWORD_VARIABLE}"
    if username and password:
        path = Path(settings.cert_file) if settings.cert_file else _own_certificate(settings.host)
        return OpcUaAccess(username, password, *_read_certificate(path))
    if username or password or settings.cert_file:
        raise ConfigError(f"OPC UA with a user and encryption needs both {variables}.")
    if not ip_address(settings.host).is_loopback:
        raise ConfigError(f"OPC UA off loopback needs a user and encryption. Set {variables}.")
    return None


def _read_certificate(path: Path) -> tuple[RSAPrivateKey, x509.Certificate, str]:
    """The private key, the certificate and its application URI, from one PEM file. Raises ConfigError."""
    try:
        pem = path.read_bytes()
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read the OPC UA certificate {path}: {getattr(error, 'strerror', error)}.") from None
    try:
        key = load_pem_private_key(pem, None)
        certificate = x509.load_pem_x509_certificate(pem)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        uri = names.get_values_for_type(x509.UniformResourceIdentifier)[0]
        if isinstance(key, RSAPrivateKey) and key.public_key() == certificate.public_key():
            return key, certificate, uri
    except (ValueError, TypeError, IndexError, x509.ExtensionNotFound):
        pass
    raise ConfigError(
        f"{path} must hold, in PEM form, a certificate with an application URI and its RSA key without a password."
    )


def _own_certificate(host: str) -> Path:
    """The path of the station's self-signed certificate. It is made once, as a client that trusts it refuses others."""
    path = platformdirs.user_data_path("lastream") / "opcua.pem"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            draft.touch(0o600)
            draft.write_bytes(_new_certificate(host))
            draft.replace(path)
    except OSError as error:
        cause = f"Cannot keep a certificate in {path}: {error.strerror}."
        raise ConfigError(f"{cause} Give outputs.opcua.cert_file.") from None
    return path


def _new_certificate(host: str) -> bytes:
    machine = socket.gethostname().encode("idna").decode()
    key = cert_gen.generate_private_key()
    names: list[x509.GeneralName] = [x509.UniformResourceIdentifier(f"urn:{machine}:lastream"), x509.DNSName(machine)]
    if not ip_address(host).is_unspecified:
        names.append(x509.IPAddress(ip_address(host)))
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = cert_gen.generate_self_signed_app_certificate(key, "lastream", {}, names, uses, OWN_CERTIFICATE_DAYS)
    return certificate.public_bytes(Encoding.PEM) + cert_gen.dump_private_key_as_pem(key)
