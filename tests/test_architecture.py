"""Data flows one way, and the core touches nothing outside the process."""

import ast
import subprocess
import sys

import pytest

from tests.support import ROOT

# Each layer may import only from those before it.
LAYERS = [
    ["core"],
    ["terminology"],
    ["chart"],
    ["models"],
    ["assessment"],
    ["advice"],
    ["fhir"],
    ["settings"],
    ["site", "store"],
    ["access", "auth", "entry_loader"],
    ["runtime", "exports"],
    ["alerts", "study", "api"],
    ["web"],
    ["checks"],
    ["doctor", "demo"],
    ["cli"],
    ["__init__"],
]
OUTSIDE = {"socket", "ssl", "http", "sqlite3", "subprocess", "requests", "urllib3", "sqlalchemy"}
OUTSIDE |= {"flask", "werkzeug", "granian", "click"}


def imports(path):
    if path.read_text().startswith("# SHIM"):  # SHIM
        return
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_module_imports_from_a_later_layer():
    rank = {name: position for position, layer in enumerate(LAYERS) for name in layer}
    backwards = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in (ROOT / "cds").rglob("*.py")
        for name in imports(path)
        if name.startswith("cds.")
        and rank[name.split(".")[1]]
        > rank[path.relative_to(ROOT / "cds").parts[0].removesuffix(".py")]
    ]
    assert backwards == []


def test_no_module_imports_a_private_name():
    private = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in (ROOT / "cds").rglob("*.py")
        for name in imports(path)
        if name.startswith("cds.") and "._" in name
    ]
    assert private == []


@pytest.mark.parametrize("package", ["assessment", "advice", "chart", "models", "terminology"])
def test_the_core_imports_no_network_database_or_clock(package):
    for path in (ROOT / "cds" / package).rglob("*.py"):
        assert {name.split(".")[0] for name in imports(path)}.isdisjoint(OUTSIDE | {"time"}), path
        assert not any(call in path.read_text() for call in (".now(", ".today()")), path


def test_assessing_loads_no_input_or_output_module_of_ours():
    script = "import sys, cds.assessment.assess, cds.advice.cards; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stdout.split()
    assert "cds.assessment.assess" in loaded
    assert {"cds.chart.files", "cds.models.loader", "cds.terminology.loader"}.isdisjoint(loaded)
    assert {"requests", "sqlalchemy", "flask", "numpy"}.isdisjoint(loaded)
