import ipaddress
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streamer.errors import UserError
from streamer.sources.registry import open_source
from streamer.sources.tls import build_tls_options
from tests.mediamtx import MediaMtx, Publisher, find_free_port

LOOPBACK_NAME = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))


def write_certificate(path, host_name=None, issuer=None, *, is_ca=False, remaining_days=1):
    """Write a certificate and its .key file. Returns its name and key, which can be another one's `issuer`."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    issuer_name, issuer_key = issuer or (name, key)
    now = datetime.now(UTC)
    validity = now - timedelta(days=2), now + timedelta(days=remaining_days)
    builder = x509.CertificateBuilder(issuer_name, name, key.public_key(), x509.random_serial_number(), *validity)
    builder = builder.add_extension(x509.BasicConstraints(is_ca, None), critical=True)
    if host_name:
        builder = builder.add_extension(x509.SubjectAlternativeName([host_name]), critical=False)
    pem = serialization.Encoding.PEM
    path.write_bytes(builder.sign(issuer_key, hashes.SHA256()).public_bytes(pem))
    key_bytes = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.with_suffix(".key").write_bytes(key_bytes)
    return name, key


@contextmanager
def serve_camera(certificate_path):
    """Yield the rtsps:// URL of a camera, with a login, and its server."""
    port = find_free_port()
    settings = {
        "rtspEncryption": "optional",
        "rtspsAddress": f"127.0.0.1:{port}",
        "rtspServerCert": str(certificate_path),
        "rtspServerKey": str(certificate_path.with_suffix(".key")),
        "logLevel": "debug",
    }
    with (
        MediaMtx(certificate_path.parent, login=("admin", "sesame"), **settings) as server,
        Publisher(server.get_rtsp_url("cam")),
    ):
        yield f"rtsps://admin:sesame@127.0.0.1:{port}/cam", server


def assert_refused(url, server, tls_ca):
    with pytest.raises(UserError, match=r"no certificate that is trusted.*--tls-ca"):
        open_source(url, tls_ca=tls_ca)
    assert "rtsps://" not in server.log.read_text()  # which logs every request


def assert_readable(url, server, tls_ca):
    with closing(open_source(url, tls_ca=tls_ca)) as source:
        assert next(source.frames()).rgb.any()
    assert "rtsps://" in server.log.read_text()


def test_a_camera_is_read_only_once_its_ca_is_trusted(tmp_path, monkeypatch):
    ca = write_certificate(tmp_path / "ca.pem", is_ca=True)
    write_certificate(tmp_path / "other.pem", is_ca=True)
    write_certificate(tmp_path / "camera.pem", LOOPBACK_NAME, ca)
    with serve_camera(tmp_path / "camera.pem") as (url, server):
        assert_refused(url, server, None)
        assert_refused(url, server, str(tmp_path / "other.pem"))
        assert_refused(f"{url}?tls_verify=0&verify=0", server, None)
        assert_readable(url, server, str(tmp_path / "ca.pem"))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))  # in place of the system's file
        assert_readable(url, server, None)


@pytest.mark.parametrize(("host_name", "remaining_days"), [(x509.DNSName("camera.invalid"), 1), (LOOPBACK_NAME, -1)])
def test_a_certificate_for_another_host_or_out_of_date_needs_insecure(host_name, remaining_days, tmp_path):
    ca = write_certificate(tmp_path / "ca.pem", is_ca=True)
    write_certificate(tmp_path / "camera.pem", host_name, ca, remaining_days=remaining_days)
    with serve_camera(tmp_path / "camera.pem") as (url, server):
        assert_refused(url, server, str(tmp_path / "ca.pem"))
        assert_readable(url, server, "insecure")


def test_a_self_signed_certificate_can_be_trusted_directly(tmp_path):
    write_certificate(tmp_path / "camera.pem", LOOPBACK_NAME)
    with serve_camera(tmp_path / "camera.pem") as (url, server):
        assert_readable(url, server, str(tmp_path / "camera.pem"))


def test_an_unusable_ca_file_is_refused_before_connecting(tmp_path):
    with pytest.raises(UserError, match="No such file"):
        build_tls_options(str(tmp_path / "ca.pem"))
    (tmp_path / "ca.pem").write_text("text")
    with pytest.raises(UserError, match="no PEM certificate"):
        build_tls_options(str(tmp_path / "ca.pem"))
    with pytest.raises(UserError, match="not encrypted"):
        open_source(f"rtsp://127.0.0.1:{find_free_port()}/cam", tls_ca="insecure")
