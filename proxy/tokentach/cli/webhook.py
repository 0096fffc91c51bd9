"""`tokentach webhook`"""

import asyncio
import os
from pathlib import Path
from typing import Any, Final

import click

from tokentach import __version__
from tokentach.cli.sidecar_flags import given_values, sidecar_flags
from tokentach.config.address import Address
from tokentach.diagnostics import log
from tokentach.errors import UserError
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.settings import SETTINGS, apply_settings
from tokentach.kubernetes.webhook.admission import check_defaults
from tokentach.kubernetes.webhook.certificate import FileCertificate
from tokentach.kubernetes.webhook.generated_certificate import GeneratedCertificate
from tokentach.kubernetes.webhook.server import WebhookMetrics, admission_server
from tokentach.serve.admin import admin_server
from tokentach.serve.listener import Listener
from tokentach.serve.runtime import run_until_signalled, settle_memory

# Only whoever owns a pod knows these. A default provider would take the traffic of a private server.
_PER_POD_SETTINGS: Final = ("provider", "container")
_LAST_ANSWERS_S: Final = 1
_PATH: Final = click.Path(path_type=Path)


@click.command()
@click.option(
    "--listen",
    "address",
    metavar="HOST:PORT",
    default="127.0.0.1:8443",
    show_default=True,
    help="Where /mutate is served, over TLS.",
)
@click.option(
    "--admin-listen",
    "admin_address",
    metavar="HOST:PORT",
    default="127.0.0.1:9642",
    show_default=True,
    help="Where metrics and probes are served.",
)
@click.option(
    "--cert-file", type=_PATH, metavar="FILE", help="The certificate, in PEM. Reloaded when it changes."
)
@click.option("--key-file", type=_PATH, metavar="FILE", help="Its key.")
@click.option(
    "--configuration",
    metavar="NAME",
    help="Instead of files: generate a certificate, and add it to this MutatingWebhookConfiguration.",
)
@click.option("--host", metavar="SERVICE.NAMESPACE.svc", help="The name in the generated certificate.")
@click.option(
    "--credentials",
    type=_PATH,
    metavar="DIR",
    default="/var/run/secrets/kubernetes.io/serviceaccount",
    help="The service account's token and ca.crt, for --configuration.  [default: the pod's]",
)
@click.option(
    "--accept-after-signal",
    type=click.FloatRange(0, 600),
    metavar="SECONDS",
    default=0,
    help="Keep answering this long after SIGTERM, until the Service has dropped the pod.",
)
@sidecar_flags(name for name in SETTINGS if name not in _PER_POD_SETTINGS)
def webhook(
    address: str,
    admin_address: str,
    cert_file: Path | None,
    key_file: Path | None,
    configuration: str | None,
    host: str | None,
    credentials: Path,
    accept_after_signal: float,
    **flags: Any,
) -> None:
    """Add the sidecar to pods as they are created.

    This is a mutating admission webhook, which the Helm chart installs. It serves /mutate, for pods labelled
    tokentach/inject: "true", and never refuses one. The flags from --image on are those of `inject`. Here
    they are defaults, which a pod's annotation tokentach/NAME overrides.
    """
    defaults = apply_settings(Options(), given_values(flags))
    check_defaults(defaults)
    addresses = Address.parse(address, "--listen"), Address.parse(admin_address, "--admin-listen")
    certificate: FileCertificate | GeneratedCertificate
    if cert_file and key_file and not configuration:
        certificate = FileCertificate(cert_file, key_file)
    elif configuration and host and not (cert_file or key_file):
        certificate = GeneratedCertificate(configuration, host, credentials, os.environ)
    else:
        raise click.UsageError("Give either --cert-file and --key-file, or --configuration and --host.")

    async def main(stop: asyncio.Event) -> None:
        metrics = WebhookMetrics()
        server = admission_server(defaults, metrics, stop.is_set)
        admin = admin_server(metrics.scrape, lambda: certificate.is_usable and not stop.is_set())
        settle_memory()
        listener = Listener(server, addresses[0], "listen", certificate.context)
        admin_listener = Listener(admin, addresses[1], "admin_listen")
        refreshing = asyncio.create_task(_keep_fresh(certificate, metrics))
        urls = listener.address.url("https"), admin_listener.address.url()
        log.info("tokentach %s\n  Webhook  %s/mutate\n  Metrics  %s/metrics", __version__, *urls)
        await stop.wait()
        await asyncio.sleep(accept_after_signal)
        refreshing.cancel()
        listener.close()
        admin_listener.close()
        server.pre_shutdown()
        await server.shutdown(_LAST_ANSWERS_S)

    run_until_signalled(main)


async def _keep_fresh(certificate: FileCertificate | GeneratedCertificate, metrics: WebhookMetrics) -> None:
    while True:
        try:
            await certificate.refresh()
        except UserError as error:
            metrics.certificate_errors.inc()
            log.warning("%s", error)
        await asyncio.sleep(certificate.refresh_every_s)
