"""A certificate that each replica makes for itself, and adds to the webhook configuration's `caBundle`.

The chart then renders no key or certificate, so every rendering is the same, and no Secret is needed. A key
never leaves its process. New certificates go to the front of the bundle, and those of replicas that are gone
drop off its end. A running replica moves its own back to the front long before that could happen to it.
"""

import base64
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import aiohttp

from tokentach.config.address import Address
from tokentach.config.trust import client_context, server_context
from tokentach.diagnostics import log
from tokentach.errors import UserError
from tokentach.kubernetes.workloads import Object

_CONFIGURATIONS: Final = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_PEM: Final = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----\n", re.DOTALL)
_MAX_REPLICAS: Final = 16  # twice what the chart allows, as a rollout can double them
_BUNDLE_SIZE: Final = 2 * _MAX_REPLICAS
_VALIDITY: Final = timedelta(days=3650)  # longer than any pod lives, so it is never renewed
_CLOCK_SKEW: Final = timedelta(hours=1)
_FIELD_MANAGER: Final = {"fieldManager": "tokentach-webhook"}  # names us as the owner of `caBundle`
_TIMEOUT: Final = aiohttp.ClientTimeout(total=10)


class GeneratedCertificate:
    refresh_every_s: float = 2

    def __init__(
        self, configuration: str, host: str, credentials: Path, environment: Mapping[str, str]
    ) -> None:
        """`host` is the name by which the API server calls. `credentials` is a service account's folder."""
        try:
            server = Address(
                environment["KUBERNETES_SERVICE_HOST"], int(environment["KUBERNETES_SERVICE_PORT"])
            )
            self._trust = client_context(credentials / "ca.crt")
        except (KeyError, ValueError, OSError):
            raise UserError(
                "--configuration works in a pod that has a service account's token mounted."
            ) from None
        self._name = configuration
        self._url = f"https://{server}{_CONFIGURATIONS}/{configuration}"
        self._token_file = credentials / "token"
        self._pem, key = _self_signed(host)
        with TemporaryDirectory() as folder:  # the ssl module loads keys only from files
            file = Path(folder, "tls.pem")
            file.write_bytes(self._pem + key)
            self.context = server_context(file, file)
        self.is_usable = False

    async def refresh(self) -> None:
        """Publishes the certificate, and does so again whenever something has replaced the bundle."""
        try:
            # The kubelet renews the token.
            headers = {"Authorization": f"Bearer {self._token_file.read_text().strip()}"}
            connector = aiohttp.TCPConnector(ssl=self._trust)
            async with aiohttp.ClientSession(
                connector=connector, headers=headers, timeout=_TIMEOUT
            ) as session:
                # In each round of a race one replica wins, so this many rounds are enough for all.
                for _ in range(_MAX_REPLICAS):
                    if await self._publish(session):
                        self.is_usable = True
                        return
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = (
                f"status {error.status}" if isinstance(error, aiohttp.ClientResponseError) else repr(error)
            )
            raise UserError(
                f"Cannot add the certificate to the MutatingWebhookConfiguration {self._name}: {cause}."
            ) from None

    async def _publish(self, session: aiohttp.ClientSession) -> bool:
        """False if another writer came first."""
        async with session.get(self._url, raise_for_status=True) as reply:
            configuration = await reply.json()
        changes = self._changes(configuration)
        if not changes:
            return True
        # With the version in it, a patch fails instead of erasing what another replica has just added.
        version = configuration["metadata"]["resourceVersion"]
        patch = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}, *changes]
        headers = {"Content-Type": "application/json-patch+json"}
        async with session.patch(self._url, json=patch, headers=headers, params=_FIELD_MANAGER) as reply:
            if reply.status == 409:
                return False
            reply.raise_for_status()
        log.info("The certificate was added to the MutatingWebhookConfiguration %s.", self._name)
        return True

    def _changes(self, configuration: Object) -> list[Object]:
        changes = []
        for index, webhook in enumerate(configuration.get("webhooks") or ()):
            present = _PEM.findall(base64.b64decode(webhook["clientConfig"].get("caBundle") or ""))
            if self._pem not in present[:_MAX_REPLICAS]:
                others = [each for each in present if each != self._pem]
                bundle = base64.b64encode(b"".join([self._pem, *others][:_BUNDLE_SIZE])).decode()
                changes.append(
                    {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
                )
        return changes


def _self_signed(host: str) -> tuple[bytes, bytes]:
    """A certificate and its key, in PEM. It is no authority, so trusting it trusts nothing else."""
    if not find_spec("cryptography"):
        raise UserError("--configuration needs cryptography; install tokentach with its `webhook` extra.")
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now, serial = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), x509.random_serial_number()
    # Verifiers look an issuer up by name, so each replica needs a name of its own.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"tokentach {serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _VALIDITY)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), private
