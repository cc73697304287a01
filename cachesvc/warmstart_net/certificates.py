"""A server's own CA, and the certificates that it issues to itself."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_LIFE = timedelta(days=3650)
_SERVER_LIFE = timedelta(days=30)
_CLOCK_SKEW = timedelta(hours=1)
_USAGES = """digital_signature content_commitment key_encipherment data_encipherment key_agreement
    key_cert_sign crl_sign encipher_only decipher_only"""

Key = ec.EllipticCurvePrivateKey


@dataclass(frozen=True)
class Pair:
    key: Key
    certificate: x509.Certificate

    @staticmethod
    def read(pem: bytes) -> "Pair":
        """Raises ValueError."""
        key = serialization.load_pem_private_key(pem, None)
        if not isinstance(key, Key):
            raise ValueError("the CA's key is not an elliptic-curve key")
        return Pair(key, x509.load_pem_x509_certificate(pem))

    @property
    def public_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def pem(self) -> bytes:
        return self.public_pem + self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )

    @property
    def issued_at(self) -> datetime:
        return self.certificate.not_valid_before_utc + _CLOCK_SKEW

    def is_past_half_life(self, now: datetime) -> bool:
        begins, ends = self.certificate.not_valid_before_utc, self.certificate.not_valid_after_utc
        return now > begins + (ends - begins) / 2


def current_ca(ca: Pair | None, now: datetime) -> Pair:
    """Renewed with the same key, so that a pod's older copy goes on verifying."""
    if ca and not ca.is_past_half_life(now):
        return ca
    key = ca.key if ca else ec.generate_private_key(ec.SECP256R1())
    builder = _builder("Warmstart cache CA", key, key, now, CA_LIFE, "key_cert_sign")
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    return Pair(key, builder.sign(key, hashes.SHA256()))


def current_server(
    server: Pair | None, ca: Pair, names: list[str], now: datetime, life: timedelta = _SERVER_LIFE
) -> Pair:
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca.key.public_key())
    if server and not server.is_past_half_life(now):
        signed_by = server.certificate.extensions.get_extension_for_class(type(issuer)).value
        if signed_by == issuer:
            return server
    key = ec.generate_private_key(ec.SECP256R1())
    # Loopback too, for `kubectl port-forward`.
    hosts = [*map(x509.DNSName, [*names, "localhost"]), x509.IPAddress(ip_address("127.0.0.1"))]
    builder = (
        _builder("Warmstart cache", key, ca.key, now, life, "digital_signature")
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return Pair(key, builder.sign(ca.key, hashes.SHA256()))


def _builder(
    name: str, key: Key, issuer: Key, now: datetime, life: timedelta, usage: str
) -> x509.CertificateBuilder:
    """With the extensions that Python 3.13's strict verification asks for."""
    own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key())
    usages = x509.KeyUsage(**{one: one == usage for one in _USAGES.split()})
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Warmstart cache CA")]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(usages, critical=True)
        .add_extension(own_id, critical=False)
        .add_extension(issuer_id, critical=False)
    )
