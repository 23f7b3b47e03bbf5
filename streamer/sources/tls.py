"""The FFmpeg options that verify the certificate of an `rtsps://` camera."""

import os
import ssl

import certifi

from streamer.errors import UserError

INSECURE = "insecure"


def build_tls_options(tls_ca: str | None) -> dict[str, str]:
    """Return the demuxer options with which FFmpeg verifies the certificate's chain and host name.

    Args:
        tls_ca: A PEM file of the certificates to trust, `INSECURE` for no check, or None for the system's.

    Raises:
        UserError: If the file is unreadable or contains no certificate.
    """
    if tls_ca and tls_ca.lower() == INSECURE:
        return {"tls_verify": "0"}
    # PyAV's GnuTLS looks only for /etc/pki/tls/cert.pem, which most systems lack, so a file is always named.
    ca_file = os.path.expanduser(tls_ca or ssl.get_default_verify_paths().cafile or certifi.where())  # noqa: PTH111
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca_file)
    except OSError as error:
        cause = "it contains no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise UserError(
            f"Cannot use {ca_file} for --tls-ca: {cause}. Give a PEM file, or {INSECURE} for no check."
        ) from None
    return {"tls_verify": "1", "ca_file": ca_file}
