"""A certificate for the workloads that use TLS, made anew for each comparison."""

from pathlib import Path

from .cluster import LOOPBACK
from .host import output_of

# The JVM and rustls run AES-GCM on the CPU's own instructions, and 128 bits take the fewest rounds.
CIPHER_SUITE = "TLS_AES_128_GCM_SHA256"


def broker_settings(scratch: Path) -> dict[str, str]:
    """What both brokers are given, for a listener named SSL."""
    store = _store(scratch)
    return _trust(store) | {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(store),
        "ssl.cipher.suites": CIPHER_SUITE,
        "ssl.enabled.protocols": "TLSv1.3",
        "inter.broker.listener.name": "SSL",
        "listener.security.protocol.map": "SSL:SSL,CONTROLLER:PLAINTEXT",
    }


def client_file(scratch: Path) -> Path:
    """For `--command-config`, of Kafka's tools or ours."""
    settings = _trust(_store(scratch)) | {"security.protocol": "SSL"}
    path = scratch / "client.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


def _trust(store: Path) -> dict[str, str]:
    return {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(store)}


def _store(scratch: Path) -> Path:
    """A key and its self-signed certificate."""
    path = scratch / "broker.pem"
    if not path.exists():
        key = ["-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", "-"]
        names = ["-subj", "/CN=broker", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
        text = output_of(["openssl", "req", "-x509", *key, *names])
        path.touch(mode=0o600)
        path.write_text(text)
    return path
