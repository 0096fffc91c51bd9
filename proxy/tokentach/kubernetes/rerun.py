"""Takes an earlier sidecar out of a pod, so that nothing the user did since is lost in silence."""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Final

from tokentach.config.base_url import base_url_or_none
from tokentach.config.builtin import BUILTIN_ROUTES
from tokentach.config.route_names import name_for_url
from tokentach.errors import UserError
from tokentach.kubernetes import sidecar
from tokentach.kubernetes.changes import Undo, read_undo, undo
from tokentach.kubernetes.options import TRAFFIC_PORT, Options
from tokentach.kubernetes.pod import Plan
from tokentach.kubernetes.workloads import Workload, declared_variable, literal_value, named

_FILLED_IN_BY_THE_SERVER: Final = {"imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy"}

_Variable = tuple[str, str]  # a container's name and a variable's


def take_out(workload: Workload, options: Options) -> "EarlierSidecar | None":
    """Puts the pod back as it was before `inject`, except that traffic stays with a route that was edited."""
    record = read_undo(workload)
    if record is None:
        return None
    earlier = EarlierSidecar(workload, record, options)
    for (container, name), url in earlier.kept_edits.items():
        record.env[container][name].was = {"value": url}
    undo(workload, record)
    return earlier


def overridden_sources(workload: Workload) -> Iterator[str]:
    """Notes on variables that lead to a public API, although an `envFrom` source may name a private one."""
    record = read_undo(workload) or Undo()
    for container in workload.containers:
        for name, change in record.env.get(container["name"], {}).items():
            route = re.fullmatch(r"https?://127\.0\.0\.1:\d+/([^/]+).*", change.now or "")
            sources = workload.unseen_sources(container | {"env": []}, name)
            if route and route[1] in BUILTIN_ROUTES and change.was is None and sources:
                yield f"{container['name']}: {name} overrides any value that {' or '.join(sources)} gives it."


class EarlierSidecar:
    """A pod as `inject` found it, when it already had the sidecar."""

    def __init__(self, workload: Workload, record: Undo, options: Options) -> None:
        self._label = str(workload)
        self._spec = deepcopy(workload.spec)
        self._container = named(self._spec.get("initContainers"), sidecar.NAME) or {}
        try:
            self._routes = sidecar.read_routes(self._container)
        except UserError as error:
            raise UserError(f"{workload}: {error}") from None
        listen = literal_value(declared_variable(self._container, "TOKENTACH_LISTEN")) or f":{TRAFFIC_PORT}"
        port = re.escape(listen.rpartition(":")[2])
        self._route_url = re.compile(rf"https?://(?:127\.0\.0\.1|localhost):{port}/([\w.-]+)")
        # The variables that still hold what `inject` wrote, and that lead to the sidecar.
        self._routed: dict[_Variable, str] = {
            (container["name"], name): change.now
            for container in workload.containers
            for name, change in record.env.get(container["name"], {}).items()
            if change.now
            and self._route_url.match(change.now)
            and literal_value(declared_variable(container, name)) == change.now
        }
        self._knows_edits = record.routes is not None
        self._edited = self._find_edits(record, options) if self._container else set()
        self.kept_edits = {
            variable: self._edited_destination(variable, value)
            for variable, value in self._routed.items()
            if self._edited.intersection(self._route_url.findall(value))
        }

    def notes_on_removal(self, workload: Workload) -> Iterator[str]:
        yield from self._notes_on_edits()
        yield from self._notes_on_moves(workload, {})
        for container, name, _ in self._leading_here(workload):
            yield f"{container}: {name} was set by hand and still leads to the sidecar."

    def check_plan(self, plan: Plan) -> None:
        """Stops a rerun that would undo an edit, or send a private server's traffic to a public one."""
        planned = plan.routing.routes
        advice = "To keep every setting and change only the image, use --upgrade."
        for name in self._routes.keys() & plan.options.routes.keys():
            differs = self._upstream(name) != planned[name]
            if differs and (name in self._edited or not self._knows_edits):
                raise UserError(
                    f"{self._label}: the route {name} leads to {self._upstream(name) or 'a variable'} in the "
                    f"manifest, which may be an edit, but --route says {planned[name]}. Change the one "
                    f"that is out of date. {advice}"
                )
        directed = {name for name, target in plan.options.variables.items() if target}
        directed |= {BUILTIN_ROUTES[provider].variable for provider in plan.options.providers}
        for each in plan.routing.assignments:
            variable = (each.container["name"], each.variable)
            edit, before = self.kept_edits.get(variable), self._routed.get(variable, "")
            if edit and edit.rstrip("/") != each.destination.rstrip("/"):
                raise UserError(
                    f"{self._label}: a route was edited so that {each.variable} leads to {edit}, but these "
                    f"flags send it to {each.destination}. Change the one that is out of date. {advice}"
                )
            led_to = self._destination(before)
            moves = led_to and led_to.rstrip("/") != each.destination.rstrip("/")
            if moves and not self._knows_edits and each.variable not in directed:
                raise UserError(
                    f"{self._label}: {each.variable} leads to {led_to} in the manifest, which may be an "
                    f"edit, but would now lead to {each.destination}. Say which is right: "
                    f"--route NAME=URL --env {each.variable}=NAME. {advice}"
                )
            for name in set(each.routes) & set(self._route_url.findall(before)) & BUILTIN_ROUTES.keys():
                is_private = name in self._routes and self._upstream(name) != BUILTIN_ROUTES[name].upstream
                if is_private and name not in planned:
                    raise UserError(
                        f"{self._label}: {each.variable} would leave {self._upstream(name)} for the public "
                        f"API. To keep it: --route {name}={self._upstream(name)}. {advice}"
                    )
        # An application can also have a route's address in a variable set by hand, or in a file of its own.
        used = {name for value in self._routed.values() for name in self._route_url.findall(value)}
        needed = (self._edited - used) | {name for *_, name in self._leading_here(plan.workload)}
        for name in (needed & self._routes.keys()) - planned.keys() - plan.routing.followed.keys():
            raise UserError(
                f"{self._label}: the route {name} was edited or is used by hand, and these flags would drop "
                f"it. To keep it: --route {name}={self._upstream(name) or 'URL'}. {advice}"
            )

    def notes_on_rerun(self, plan: Plan) -> Iterator[str]:
        workload = plan.workload
        yield from self._notes_on_edits()
        assigned = {
            (each.container["name"], each.variable): each.destination for each in plan.routing.assignments
        }
        yield from self._notes_on_moves(workload, assigned)
        lost = [f"the routing of {name} in {c}" for c, name in self._routed if (c, name) not in assigned]
        lost += self._lost_settings(workload)
        if lost:
            yield f"these flags drop or change {', '.join(lost)}."
            yield "to keep every setting and change only the image, use --upgrade."

    def keep_server_defaults(self, workload: Workload) -> None:
        """Makes a rerun on an object from a cluster change nothing, where nothing has really changed."""
        for field in ("initContainers", "volumes"):
            for index, new in enumerate(workload.spec.get(field) or ()):
                old = named(self._spec.get(field), new["name"])
                if old is None or not new["name"].startswith(sidecar.NAME):
                    continue
                if sidecar.includes(old, new) and ("envFrom" in old) == ("envFrom" in new):
                    workload.spec[field][index] = old
                elif workload.is_live:
                    sidecar.null_http_probes(old, new)
        # The API server drops `valueFrom: null` once it has done its work.
        for container in workload.containers:
            old = named(
                [*self._spec["containers"], *(self._spec.get("initContainers") or ())], container["name"]
            )
            for entry in container.get("env") or ():
                bare = {"name": entry["name"], "value": entry.get("value")}
                if entry == bare | {"valueFrom": None} and bare in ((old or {}).get("env") or ()):
                    del entry["valueFrom"]

    def _find_edits(self, record: Undo, options: Options) -> set[str]:
        if record.routes is not None:
            now = sidecar.route_fingerprints(self._container, self._routes)
            return {name for name, _ in now.items() ^ record.routes.items()}
        # Release 0.1.0 did not record its routes. One that was made of a literal URL can still be checked.
        edited = set()
        for (container, variable), value in self._routed.items():
            match = self._route_url.match(value)
            original = base_url_or_none((record.env[container][variable].was or {}).get("value"), variable)
            if not match or not original or options.variables.get(variable):
                continue
            name, path = match[1], value[match.end() :]
            has_generated_name = re.fullmatch(rf"{re.escape(name_for_url(original))}(-\d+)?", name)
            kept_its_path = name in self._routes and path and original.path.endswith(path)
            if (has_generated_name or kept_its_path) and self._destination(value) != str(original):
                edited.add(name)
        return edited

    def _upstream(self, name: str) -> str | None:
        """None if a variable or the ConfigMap gives it."""
        if name in self._routes:
            url = base_url_or_none(self._routes[name].get("upstream"))
            return str(url).rstrip("/") if url else None
        is_builtin = name in BUILTIN_ROUTES and not named(self._spec.get("volumes"), sidecar.CONFIG_VOLUME)
        return BUILTIN_ROUTES[name].upstream if is_builtin else None

    def _destination(self, value: str) -> str | None:
        """What a variable would hold to reach the same servers without the sidecar."""
        if not all(map(self._upstream, self._route_url.findall(value))):
            return None
        return self._route_url.sub(lambda match: self._upstream(match[1]) or "", value)

    def _edited_destination(self, variable: _Variable, value: str) -> str:
        if destination := self._destination(value):
            return destination
        raise UserError(
            f"{self._label}, container {variable[0]}: the route of {variable[1]} was edited, and the "
            "manifest no longer spells out where it leads. Give the variable the value that it should have "
            "without the sidecar, and run this again. To change only the image, use --upgrade."
        )

    def _leading_here(self, workload: Workload) -> Iterator[tuple[str, str, str]]:
        """(container, variable, route) for what leads to the sidecar although the injection is undone."""
        for container in workload.containers:
            for entry in container.get("env") or ():
                for name in self._route_url.findall(literal_value(entry) or ""):
                    yield container["name"], entry["name"], name

    def _notes_on_edits(self) -> Iterator[str]:
        cause = "was edited" if self._knows_edits else "was edited or set by a flag"
        for (container, name), url in self.kept_edits.items():
            yield f"{container}: the route of {name} {cause}, so its traffic stays with {url}."

    def _notes_on_moves(self, workload: Workload, assigned: dict[_Variable, str]) -> Iterator[str]:
        for (container, name), value in self._routed.items():
            before = self._destination(value)
            entry = declared_variable(named(workload.containers, container) or {}, name)
            literal = base_url_or_none(literal_value(entry), name)
            after = assigned.get((container, name)) or (str(literal) if literal else literal_value(entry))
            if before and before.rstrip("/") != (after or "").rstrip("/"):
                is_known = literal or (container, name) in assigned
                now = f"leads to {after}" if is_known else "is as it was before `inject`"
                yield f"{container}: {name} led to {before}, and now {now}."

    def _lost_settings(self, workload: Workload) -> Iterator[str]:
        old, new = self._container, named(workload.containers, sidecar.NAME) or {}
        routes = sidecar.read_routes(new)
        for name, route in self._routes.items():
            if name not in routes and name not in self._edited:
                yield f"the route {name}"
            else:
                extra = route.keys() - {"upstream", "upstream_env"}
                yield from (f"{key} of the route {name}" for key in sorted(extra))
        for entry in old.get("env") or ():
            now = declared_variable(new, entry["name"])
            is_compared = entry["name"] != "TOKENTACH_ROUTES" and entry["name"] not in sidecar.POD_FIELDS
            if is_compared and not (now and sidecar.includes(entry, now)):
                yield entry["name"]  # not its value, which can be a credential
        for kind, amounts in (old.get("resources") or {}).items():
            for resource, amount in amounts.items() if isinstance(amounts, dict) else ():
                now = new["resources"].get(kind, {}).get(resource)
                if str(amount) != str(now):
                    yield f"{resource} {kind} ({amount} to {now or 'none'})"
        # 0.1.0 wrote HTTP probes. Replacing those loses no setting.
        replaced_probes = (name for name in sidecar.PROBES if (old.get(name) or {}).get("httpGet"))
        described = {"name", "image", "env", "resources", *replaced_probes, *_FILLED_IN_BY_THE_SERVER}
        for field in old:
            if field not in described and not (field in new and sidecar.includes(old[field], new[field])):
                yield f"the sidecar's {field}"
        for name in (sidecar.CONFIG_VOLUME, sidecar.TLS_VOLUME):
            before, after = (named(spec.get("volumes"), name) for spec in (self._spec, workload.spec))
            if before and not (after and sidecar.includes(before, after)):
                yield f"the volume {name}"
