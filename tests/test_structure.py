"""Imports form a hierarchy, and importing loads little and changes no global setting."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import viewtrace

ROOT = Path(viewtrace.__file__).parent
PACKAGES = [
    "runtime",
    "ops",
    "media",
    "network",
    "backbones",
    "temporal",
    "segmentation",
    "recognition",
    "models",
    "datasets",
    "experiments",
    "reports",
    "server",
    "studio",
    "cli",
]


def list_imports(path):
    """Lazy imports, and those within functions, are included."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """The names that each module imports, by the module's name."""
    return {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): set(
            list_imports(path)
        )
        for path in ROOT.rglob("*.py")
    }


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_every_package_is_in_the_hierarchy_and_has_tests():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(PACKAGES)
    assert {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")} == set(PACKAGES)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_only_from_those_above_it(imports, package):
    below = tuple(f"viewtrace.{name}." for name in PACKAGES[PACKAGES.index(package) + 1 :])
    modules = [module for module in imports if f"{module}.".startswith(f"viewtrace.{package}.")]
    assert [name for module in modules for name in imports[module] if f"{name}.".startswith(below)] == []


def test_modules_have_no_import_cycle(imports):
    graph = {
        module: {name if name in imports else name.rpartition(".")[0] for name in names} & imports.keys()
        for module, names in imports.items()
    }
    assert "viewtrace.media.images" in graph["viewtrace.media.video"]
    TopologicalSorter(graph).prepare()  # raises CycleError


def test_no_private_name_of_a_library_is_imported(imports):
    names = {name for each in imports.values() for name in each if not name.startswith("viewtrace")}
    internal = "numba.core.c", "numba.core.runtime", "numba.np", "numba.cpython", "joblib.parallel."
    assert [name for name in names if "._" in name or name.startswith(internal)] == []


def test_the_help_of_every_command_loads_nothing_heavy():
    output = run_python(
        """
import sys
from viewtrace.cli import app
for command in ["", *(each.name or each.callback.__name__ for each in app.registered_commands)]:
    app([*command.split(), "--help"], standalone_mode=False)
print(*sys.modules)
"""
    )
    assert output.count("Usage:") > 10
    assert not {"numpy", "numba", "PIL", "av", "cv2"} & set(output.splitlines()[-1].split())


def test_importing_changes_no_global_setting():
    run_python(
        """
import os, warnings, numba, numpy, PIL.Image, threadpoolctl

def get_settings():
    threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    return dict(os.environ), list(warnings.filters), numpy.geterr(), PIL.Image.MAX_IMAGE_PIXELS, threads

before = get_settings()
import viewtrace
assert all(callable(getattr(viewtrace, name)) for name in viewtrace.__all__)
assert get_settings() == before
"""
    )
