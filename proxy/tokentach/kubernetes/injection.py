"""Adds, upgrades or removes the sidecar in every chosen workload of a manifest, and says what was done."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final, NamedTuple

from tokentach.errors import UserError
from tokentach.kubernetes import pod, sidecar
from tokentach.kubernetes.discovery import CUSTOM_KINDS, KINDS, Contents, find_workloads
from tokentach.kubernetes.manifest import Manifest
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.rerun import EarlierSidecar, overridden_sources, take_out
from tokentach.kubernetes.settings import PREFIX, SETTINGS, apply_settings, read_annotations
from tokentach.kubernetes.sidecar_config import with_generated_names
from tokentach.kubernetes.workloads import Workload, named

_HOW_TO_ROUTE: Final = """\
A base URL can hide in a Secret, the image or a .env file, so none is guessed. Say where traffic goes:
  --provider openai                   the application calls this provider's public API
  --env VAR                           it reads the URL from VAR, which a Secret or a ConfigMap may set
  --route NAME=URL --env VAR=NAME     it calls URL, and reads that from the variable VAR
If this input needs no sidecar, --allow-empty passes it on unchanged."""


class Result(NamedTuple):
    text: str
    report: list[str]


def inject(manifest: Manifest, options: Options, *, allow_empty: bool = False) -> Result:
    contents, workloads = _choose(manifest, options, allow_empty)
    report = [f"{each}: unchanged, since {each.owner} manages it" for each in workloads if each.owner]
    own = [each for each in workloads if not each.owner]
    # Starting from the original makes a second run equal the first, and lets new flags replace old ones.
    earlier = [take_out(each, options) for each in own]
    unseen = pod.unseen_variables(workloads, options, required=not allow_empty)
    plans = [pod.plan_pod(each, replace(options, unseen_variables=unseen)) for each in own]
    # Routes with no variable anywhere are for an application that takes its URL from somewhere else.
    by_routes_alone = bool(options.routes) and not any(plan.routing.assignments for plan in plans)
    injected = 0
    for plan, before in zip(plans, earlier, strict=True):
        if plan.wants_sidecar or (by_routes_alone and not plan.obstacle):
            injected += 1
            report += _carry_out(plan, before)
        elif before:
            cause = plan.obstacle or "the flags that routed it are missing"
            advice = "Put that right, or use --upgrade or --remove."
            lines = [
                f"{plan.workload} has the sidecar, but {cause}. {advice}",
                *_as_notes(plan.routing.notes),
            ]
            raise UserError("\n".join(lines))
        else:
            cause = plan.obstacle or pod.NOTHING_TO_ROUTE
            notes = [*plan.routing.notes, *_misplaced_annotations(plan.workload)]
            report += [f"{plan.workload}: unchanged, since {cause}", *_as_notes(notes)]
    report += _unsupported(contents)
    if not injected and not allow_empty:
        raise UserError("\n".join([f"{manifest.name}: nothing to route.", *report, _HOW_TO_ROUTE]))
    return Result(manifest.rewritten(contents.documents), report or [f"{manifest.name}: nothing to route."])


def remove(manifest: Manifest, options: Options, *, allow_empty: bool = False) -> Result:
    contents, workloads = _choose(manifest, options, allow_empty)
    report = []
    for workload in workloads:
        if workload.owner:
            report.append(f"{workload}: unchanged, since {workload.owner} manages it")
        elif earlier := take_out(workload, options):
            report += [f"{workload}: sidecar removed", *_as_notes([*earlier.notes_on_removal(workload)])]
        elif named(workload.containers, sidecar.NAME):
            report.append(f"{workload}: unchanged, since its sidecar was not added by `inject`")
        else:
            report.append(f"{workload}: has no sidecar")
    return Result(manifest.rewritten(contents.documents), report)


def upgrade(manifest: Manifest, options: Options, *, allow_empty: bool = False) -> Result:
    contents, workloads = _choose(manifest, options, allow_empty)
    report, upgraded = [], 0
    for workload in workloads:
        if workload.owner:
            report.append(f"{workload}: unchanged, since {workload.owner} manages it")
        elif container := named(workload.spec.get("initContainers"), sidecar.NAME):
            image = apply_settings(options, read_annotations(workload.annotations)).image or options.image
            pinned = "" if image == options.image else f", as its annotation {PREFIX}image asks"
            report.append(f"{workload}: sidecar upgraded from {container.get('image')} to {image}{pinned}")
            report += _as_notes([*overridden_sources(workload)])
            sidecar.upgrade(workload, container, image)
            upgraded += 1
        else:
            report.append(f"{workload}: has no sidecar")
    report += _unsupported(contents)
    if not upgraded and not allow_empty:
        raise UserError("\n".join([f"{manifest.name}: no sidecar to upgrade.", *report]))
    return Result(manifest.rewritten(contents.documents), report)


def _choose(manifest: Manifest, options: Options, allow_empty: bool) -> tuple[Contents, list[Workload]]:
    contents = find_workloads(manifest.documents)
    workloads = contents.workloads
    if not workloads:
        if allow_empty:
            return contents, []
        objects = (each for each in contents.documents if isinstance(each, dict) and "kind" in each)
        found = dict.fromkeys(f"`{each['kind']}` ({each.get('apiVersion')})" for each in objects)
        raise UserError(
            f"{manifest.name} holds no workload{', only ' if found else ''}{', '.join(found)}. "
            f"These kinds take the sidecar: {', '.join((*KINDS, *CUSTOM_KINDS))}. The webhook serves any."
        )
    if options.workloads:
        pod.require_known("--workload", options.workloads, [each.name for each in workloads])
        workloads = [each for each in workloads if each.name in options.workloads]
    pod.check_names(workloads, options)
    return contents, [each for each in workloads if pod.chosen_containers(each, options)]


def _carry_out(plan: pod.Plan, earlier: EarlierSidecar | None) -> list[str]:
    workload = plan.workload
    plan.options, renamed = with_generated_names(workload, plan.options)
    if earlier:
        earlier.check_plan(plan)
    notes = [*plan.routing.notes, *renamed, *pod.add_sidecar(plan), *_misplaced_annotations(workload)]
    if earlier:
        earlier.keep_server_defaults(workload)
        notes += earlier.notes_on_rerun(plan)
    routes = (f"  {line}" for line in plan.routing.describe(plan.options.sidecar_url))
    return [f"{workload}: sidecar {'updated' if earlier else 'added'}", *routes, *_as_notes(notes)]


def _misplaced_annotations(workload: Workload) -> Iterator[str]:
    for name in SETTINGS:
        if PREFIX + name in workload.outer_annotations and PREFIX + name not in workload.annotations:
            yield f"{PREFIX}{name} has no effect on the {workload.kind}. Annotate its pod template."


def _unsupported(contents: Contents) -> list[str]:
    advice = f'Label its pods {pod.INJECT_LABEL}: "true" for the webhook.'
    return [
        f"{each}: unchanged, since `inject` cannot edit its pods. {advice}" for each in contents.unsupported
    ]


def _as_notes(notes: list[str]) -> list[str]:
    return [f"  note: {note}" for note in notes]
