"""The shape of the source: its layers, no import circles, and no undeclared imports."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
SOURCE = CHECKOUT / "proxy"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imports_of(path):
    """Those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {module: set(imports_of(path)) for module, path in MODULES.items()}


def test_there_is_no_import_circle():
    graph = {module: imported & MODULES.keys() for module, imported in IMPORTS.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


# What each package may import, besides the modules of the root. Those import no package.
LAYERS = {
    "config": "",
    "wire": "",
    "tasks": "",
    "resources": "config",
    "measure": "config wire",
    "export": "config measure tasks",
    "observe": "config resources wire measure export",
    "relay": "config resources wire measure observe",
    "serve": "config resources measure export observe relay",
    "records": "tasks",
    "report": "records tasks",
    "kubernetes": "config",
    "demo": "export serve",
    "run": "config tasks report",
}
PACKAGES = {path.parent.name for path in (SOURCE / "tokentach").glob("*/__init__.py")}


def package_of(module):
    return module.partition("tokentach.")[2].partition(".")[0]


def test_no_package_imports_upward():
    assert {*LAYERS, "cli"} == PACKAGES
    upward = [
        f"{module} imports {name}"
        for module, names in IMPORTS.items()
        if (own := package_of(module)) not in ("cli", "__main__")
        for name in names
        if package_of(name) in PACKAGES - {own, *LAYERS.get(own, "").split()}
    ]
    assert upward == []


def test_the_measuring_core_does_no_io_and_reads_no_clock():
    core = (names for module, names in IMPORTS.items() if package_of(module) in ("wire", "measure", "tasks"))
    assert set().union(*core) & {"asyncio", "pathlib", "socket", "threading", "time"} == set()


def test_the_relay_reaches_measuring_only_through_the_guard():
    used = {name for module in IMPORTS if module.startswith("tokentach.relay") for name in IMPORTS[module]}
    measuring = {name for name in used if re.match(r"tokentach\.(observe|measure|wire|export)", name)}
    # `endpoints` is a table of paths, which tells the relay what is safe to resend.
    assert measuring - {"tokentach.wire.endpoints"} == {
        "tokentach.observe.guard",
        "tokentach.measure.outcome",
    }


def test_aiohttps_internals_are_used_in_one_folder():
    users = {
        module for module, names in IMPORTS.items() if any(name.startswith("aiohttp.") for name in names)
    }
    assert {module.rpartition(".")[0] for module in users} == {"tokentach.relay.aiohttp_internals"}


def test_every_imported_package_is_declared():
    def normal(name):
        return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", name)[0]).lower()

    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = [name for names in project["optional-dependencies"].values() for name in names]
    declared = set(map(normal, project["dependencies"] + extras))
    imported = {name.partition(".")[0] for names in IMPORTS.values() for name in names}
    outside = imported - sys.stdlib_module_names - {"tokentach", "compression", "_typeshed"}
    providers = packages_distributions()
    assert {name for name in outside if not declared & set(map(normal, providers[name]))} == set()
