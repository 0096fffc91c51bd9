"""Decides about one pod. No I/O. A pod is never refused: at worst it starts as it was, with a warning."""

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from enum import StrEnum
from typing import Any, Final, NamedTuple

from tokentach.diagnostics import describe
from tokentach.errors import UserError
from tokentach.kubernetes import pod, sidecar
from tokentach.kubernetes.changes import UNDO_ANNOTATION
from tokentach.kubernetes.discovery import find_workloads
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.rerun import overridden_sources, take_out
from tokentach.kubernetes.settings import PREFIX, SETTINGS, apply_settings, read_annotations
from tokentach.kubernetes.workloads import Object, Workload, named

# Labels in which controllers name the workload, where the pod's owner changes with each run or revision.
_NAMING_LABELS: Final = (
    "serving.knative.dev/service",
    "scaledjob.keda.sh/name",
    "workflows.argoproj.io/cron-workflow",
    "workflows.argoproj.io/workflow-template",
    "deploymentconfig",
)
_TEMPLATE_HASH_LABELS: Final = ("pod-template-hash", "rollouts-pod-template-hash")
# A CronJob appends the minutes since 1970 to a Job's name. Unlike a date, that number is above 28 million.
_SCHEDULED_TIME: Final = re.compile(r"-(2[89]|[3-9]\d)\d{6}$")
_FLAG: Final = re.compile(rf"--({'|'.join(SETTINGS)})\b( (?=[A-Z]{{2}}|\S+/))?")
_HOW_TO_ROUTE: Final = (
    f'Say where its traffic goes with the annotation {PREFIX}provider: "openai", or with {PREFIX}env: "VAR" '
    "for a variable that holds the URL."
)


class Result(StrEnum):
    INJECTED = "injected"
    IGNORED = "ignored"  # no labelled pod is being created, or it already has this sidecar
    SKIPPED = "skipped"  # it asked for the sidecar and starts without one
    ERROR = "error"  # the same, through a fault of ours or a request that cannot be read


class Decision(NamedTuple):
    result: Result
    patch: tuple[Object, ...] = ()
    warnings: tuple[str, ...] = ()
    subject: str = ""  # the namespace and workload, for the log


def decide(request: Object, defaults: Options) -> Decision:
    subject = str(request.get("namespace"))
    try:
        original = request.get("object") or {}
        labels = (original.get("metadata") or {}).get("labels") or {}
        is_new_pod = request.get("operation") == "CREATE" and original.get("kind") == "Pod"
        if not is_new_pod or request.get("subResource") or labels.get(pod.INJECT_LABEL) != "true":
            return Decision(Result.IGNORED)
        [workload] = find_workloads([original]).workloads
        workload = replace(workload, name=workload_name(workload), owner=None, is_live=False)
        subject += f"/{workload.name}"
        return _inject(original, workload, replace(defaults, follows_references=True))._replace(
            subject=subject
        )
    except UserError as error:
        return Decision(Result.SKIPPED, (), _warnings(f"no sidecar was added: {error}"), subject)
    except Exception as error:
        return Decision(Result.ERROR, (), _warnings(f"no sidecar was added: {describe(error)}"), subject)


def check_defaults(defaults: Options) -> None:
    """Finds a mistake when the webhook starts, which holds up its rollout, instead of at every pod."""
    for name in (name for name, target in defaults.variables.items() if target):
        raise UserError(
            f"--env {name}: a default may name a variable, but not send it elsewhere in every pod."
        )
    example = {"kind": "Pod", "metadata": {"name": "example"}, "spec": {"containers": [{"name": "app"}]}}
    [workload] = find_workloads([example]).workloads
    pod.add_sidecar(pod.plan_pod(workload, defaults))


def workload_name(workload: Workload) -> str:
    """A name that all of a workload's pods share, across rollouts and runs. Only the pod is at hand."""
    for label in _NAMING_LABELS:
        if name := workload.labels.get(label):
            return str(name)
    if not workload.owner:
        return workload.name.rstrip("-")
    kind, _, name = workload.owner.partition("/")
    if kind == "Job":
        return _SCHEDULED_TIME.sub("", name)
    for label in _TEMPLATE_HASH_LABELS:
        if label in workload.labels:
            name = name.removesuffix(f"-{workload.labels[label]}")
    return name


def _inject(original: Object, workload: Workload, defaults: Options) -> Decision:
    if present := named(workload.spec.get("initContainers"), sidecar.NAME):
        image = present.get("image")
        try:
            return _upgrade(original, workload, present, defaults)
        except UserError as error:
            return Decision(Result.IGNORED, (), _warnings(f"the pod keeps its sidecar, {image}: {error}"))
    if workload.spec.get("resources"):
        # The API server would refuse the pod if the sidecar did not fit into them.
        raise UserError("the pod has `resources` of its own. Raise them, and add the sidecar with `inject`.")
    take_out(workload, defaults)  # a copy of an injected pod can have the changes without the container
    plan = pod.plan_pod(workload, defaults)
    if not plan.wants_sidecar:
        advice = "" if plan.obstacle or plan.options.providers else f" {_HOW_TO_ROUTE}"
        cause = f"{plan.obstacle or pod.NOTHING_TO_ROUTE}.{advice}"
        return Decision(Result.SKIPPED, (), _warnings(f"no sidecar was added: {cause}", *plan.routing.notes))
    notes = [*plan.routing.notes, *pod.add_sidecar(plan)]
    return Decision(Result.INJECTED, tuple(_json_patch(original, workload.pod, "")), _warnings(*notes))


def _upgrade(original: Object, workload: Workload, present: Object, defaults: Options) -> Decision:
    """Gives a sidecar that the pod brought along our image. Its settings stay, as traffic depends on them."""
    if UNDO_ANNOTATION not in workload.annotations:
        image = present.get("image")
        return Decision(Result.IGNORED, (), _warnings(f"the pod keeps its hand-written sidecar, {image}."))
    if _is_as_we_would_add(workload, present, defaults):
        return Decision(Result.IGNORED)
    image = apply_settings(defaults, read_annotations(workload.annotations)).image or defaults.image
    note = (
        f"the sidecar that `inject` added runs {image}, but keeps its own settings. For the annotations "
        "and the cluster's defaults to apply, take it out with `tokentach inject --remove`."
    )
    sidecar.upgrade(workload, present, image)
    patch = tuple(_json_patch(original, workload.pod, ""))
    warnings = _warnings(note, *overridden_sources(workload))
    return Decision(Result.INJECTED if patch else Result.IGNORED, patch, warnings)


def _is_as_we_would_add(workload: Workload, present: Object, defaults: Options) -> bool:
    """True of a copy of a pod that the webhook has injected."""
    trial = replace(workload, pod=deepcopy(workload.pod))
    try:
        take_out(trial, defaults)
        pod.add_sidecar(pod.plan_pod(trial, defaults))
    except UserError:
        return False
    return sidecar.includes(present, named(trial.containers, sidecar.NAME))


def _warnings(*texts: str) -> tuple[str, ...]:
    """Names annotations instead of flags. The API server drops a warning that has a control character."""
    texts = tuple(
        _FLAG.sub(lambda flag: PREFIX + flag[1] + (": " if flag[2] else ""), each) for each in texts
    )
    return tuple("tokentach: " + "".join(c if c.isprintable() else " " for c in each) for each in texts)


def _json_patch(old: Any, new: Any, path: str) -> Iterator[Object]:
    """RFC 6902 operations that turn `old` into `new`."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            place = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": place}
            elif key not in old:
                yield {"op": "add", "path": place, "value": new[key]}
            else:
                yield from _json_patch(old[key], new[key], place)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, item in enumerate(new):
            yield from _json_patch(old[index], item, f"{path}/{index}")
    else:
        yield {"op": "replace", "path": path, "value": new}
