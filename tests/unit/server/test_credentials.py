import asyncio
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.entries import refusal_of
from support.paths import FORMATS
from warmstart_core.formats.manifest import Manifest
from warmstart_core.store.http import HttpClient
from warmstart_core.util.errors import CacheError
from warmstart_net.certificates import current_ca, current_server
from warmstart_net.tls import Certificate
from warmstart_server.security.access import Action
from warmstart_server.security.signing import Keyring, make_key_file
from warmstart_server.security.token_file import TokenFile

TOKEN = "s3cr3t" * 3
SAVED_AS = ["utf-8", "utf-8-sig", "utf-16"]


def tokens(tmp_path, text, encoding="utf-8"):
    (tmp_path / "tokens").write_text(text, encoding)
    authenticator = TokenFile(tmp_path / "tokens")
    authenticator.refresh()
    return authenticator


@pytest.mark.parametrize("encoding", SAVED_AS)
def test_token_files_are_read_as_editors_save_them(tmp_path, encoding):
    authenticator = tokens(tmp_path, f"{TOKEN}\tRead  a # ours\r\n\r\n# café\r\n", encoding)
    assert asyncio.run(authenticator.identify(TOKEN)).may(Action.READ, "a")
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", encoding)
    client = HttpClient(urlsplit("http://cache"), tmp_path / "token")
    assert client._authorization() == {"Authorization": f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    "line",
    [
        f"{TOKEN},read,a",
        f"read {TOKEN} a",
        f"{TOKEN} write *",
        f"{TOKEN} read A",
        "s3cr3t read a",
        f"{TOKEN}1 admin *",
    ],
)
def test_a_bad_line_is_named_by_its_number_and_never_quoted(tmp_path, line):
    with pytest.raises(ValueError, match="line 2") as refusal:
        tokens(tmp_path, f"{TOKEN}1 read a\n{line}\n")
    assert "s3cr3t" not in str(refusal.value)


def test_a_made_key_is_private_and_is_never_made_twice(tmp_path):
    make_key_file(tmp_path / "keys")
    made = (tmp_path / "keys").read_text()
    make_key_file(tmp_path / "keys")
    assert [(p.read_text(), p.stat().st_mode & 0o77) for p in tmp_path.iterdir()] == [(made, 0)]


@given(st.integers(0, 1 << 20), st.integers(0, 7))
def test_no_flipped_bit_of_a_manifest_or_its_signature_passes(place, bit):
    data, keyring = next(FORMATS.glob("format-1/**/manifest.json")).read_bytes(), Keyring()
    keyring.load("k" * 32)
    signature = keyring.sign(Manifest.decode(data))
    for index in (0, 1):
        both = [bytearray(data), bytearray(signature)]
        both[index][place % len(both[index])] ^= 1 << bit
        with pytest.raises(CacheError):
            keyring.check(Manifest.decode(bytes(both[0])), bytes(both[1]))


def test_a_short_key_is_refused_and_the_old_ones_stay():
    manifest, keyring = Manifest("", "", "", {}, "", [], [], [], {}, ""), Keyring()
    keyring.load("k" * 32)
    signature = keyring.sign(manifest)
    with pytest.raises(ValueError, match="at least 32"):
        keyring.load("short")
    assert keyring.sign(manifest) == signature
    assert refusal_of(keyring.check, manifest, b"").reason == "Untrusted"


def shake_hands(certificate, ca, name):
    trusting = ssl.create_default_context(cadata=ca.public_pem.decode())
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT  # as Python 3.13 does
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trusting.wrap_bio(back, there, server_hostname=name)
    for side in [client, certificate.listening.wrap_bio(there, back, server_side=True)] * 2:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return client.getpeercert()


def test_certificates_renew_and_a_pods_old_copy_of_the_ca_still_verifies_them():
    now, certificate = datetime.now(UTC), Certificate()
    old_ca = current_ca(None, now - timedelta(days=2000))
    old_server = current_server(None, old_ca, ["cache"], now - timedelta(days=31))
    certificate.load(old_server.pem)
    with pytest.raises(ssl.SSLError, match="expired"):
        shake_hands(certificate, old_ca, "cache")
    ca = current_ca(old_ca, now)
    server = current_server(old_server, ca, ["cache"], now)
    certificate.load(server.pem)
    assert ca.certificate.not_valid_after_utc > old_ca.certificate.not_valid_after_utc
    assert shake_hands(certificate, old_ca, "cache") == shake_hands(certificate, ca, "127.0.0.1")
    assert (current_ca(ca, now), current_server(server, ca, ["cache"], now)) == (ca, server)
