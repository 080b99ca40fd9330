"""The allowed directions of imports. `TYPE_CHECKING`, lazy and function-level imports all count."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED_MODULES = ("errors", "quoting", "listen_address")
OUTER_LAYERS = ("kafka", "decoding", "targets", "telemetry", "config", "core.model")
ALLOWED_IMPORTS = {
    "core.model": (),
    "core.partition": ("core.model",),
    "core.delivery": ("core.model",),
    "core.flow": ("core.model", "core.partition", "core.delivery"),
    "core": (),
    "config": ("core.model",),
    "decoding": ("config", "core.model"),
    "kafka": ("decoding", "config", "core.model"),
    "targets": ("config", "core.model"),
    "telemetry": ("config", "core.model"),
    "outbox": ("kafka", "telemetry", "config", "core.model"),
    "runtime": ("core.engine", *OUTER_LAYERS),
    "cli": ("runtime", "outbox", "core.engine", *OUTER_LAYERS),
}
PURE_MODULES = {
    *("base64", "bisect", "collections", "dataclasses", "enum", "fnmatch", "functools", "hashlib", "heapq"),
    *(
        "itertools",
        "math",
        "msgspec",
        "operator",
        "random",
        "re",
        "sidecar",
        "string",
        "typing",
        "urllib",
        "zlib",
    ),
}
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "sidecar").rglob("*.py")
}


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in PATHS else node.module for name in names)


IMPORTS = {module: set(list_imports(path)) for module, path in PATHS.items()}


def is_within(module, *packages):
    return any(f"{module}.".startswith(f"sidecar.{package}.") for package in packages)


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_package_imports_only_what_it_may(package):
    violations = [
        (module, imported)
        for module in filter(lambda module: is_within(module, package), PATHS)
        for imported in IMPORTS[module] & PATHS.keys()
        if not is_within(imported, package, *SHARED_MODULES, *ALLOWED_IMPORTS[package])
    ]

    assert violations == []


def test_there_is_no_import_cycle():
    graph = {module: imports & PATHS.keys() for module, imports in IMPORTS.items()}

    assert set(TopologicalSorter(graph).static_order()) == PATHS.keys()


def test_core_imports_no_kafka_network_clock_or_telemetry():
    imports = {*IMPORTS[module] for module in PATHS if is_within(module, "core")}

    assert {name.partition(".")[0] for name in imports} <= PURE_MODULES
