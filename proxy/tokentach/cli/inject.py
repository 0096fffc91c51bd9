"""`tokentach inject`"""

from pathlib import Path
from typing import Any

import click

from tokentach.cli.sidecar_flags import given_values, sidecar_flags
from tokentach.errors import UserError
from tokentach.kubernetes import injection
from tokentach.kubernetes.manifest import MAX_BYTES, read_manifest
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.settings import SETTINGS, apply_settings, read_values


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path))
@sidecar_flags(SETTINGS)
@click.option("--workload", "workloads", multiple=True, metavar="NAME", help="Change only this workload.")
@click.option(
    "--allow-empty", is_flag=True, help="Pass on input that has nothing to route, instead of failing."
)
@click.option("--upgrade", is_flag=True, help="Bring every sidecar to --image, and keep all its settings.")
@click.option("--remove", is_flag=True, help="Take the sidecar out, and put every variable back.")
def inject(
    file: Path, workloads: tuple[str, ...], allow_empty: bool, upgrade: bool, remove: bool, **flags: Any
) -> None:
    """Add the sidecar to Kubernetes manifests.

    Reads FILE, or standard input for -, and writes the result to standard output. A base URL that the
    manifest spells out goes through the sidecar to the same server; any other needs a flag. Flags that name
    a provider, route, variable, workload or container can be repeated. A pod's annotation tokentach/NAME
    says what --NAME says, and wins.

    \b
      tokentach inject app.yaml --image IMAGE | kubectl apply -f -
    """
    values = given_values(flags)
    if upgrade and (remove or values.keys() != {"image"}):
        raise click.UsageError("--upgrade needs --image, and takes no other setting: it keeps them all.")
    options = apply_settings(Options(workloads=workloads), values)
    manifest = read_manifest(_read(file), "standard input" if str(file) == "-" else str(file))
    options = apply_settings(options, read_values(manifest.function_settings, "the function's data: "))
    action = injection.remove if remove else injection.upgrade if upgrade else injection.inject
    result = action(manifest, options, allow_empty=allow_empty)
    click.echo("\n".join(result.report), err=True)
    click.echo(result.text.encode(errors="backslashreplace"), nl=False)


def _read(file: Path) -> bytes:
    """Reads one byte past the limit, which is enough to refuse the input."""
    try:
        with click.open_file(file, "rb") as stream:
            return bytes(stream.read(MAX_BYTES + 1))
    except OSError as error:
        advice = " For a folder: kubectl kustomize DIR | tokentach inject - ..." if file.is_dir() else ""
        raise UserError(f"Cannot read {file}: {error.strerror}.{advice}") from None
