"""Data flows one way, and the core touches nothing outside the process."""

import ast
import re
import subprocess
import sys
from collections import Counter
from typing import get_args

import pytest

from cds.models.anchors import AnyAnchor
from cds.models.derivations import AnyDerivation
from cds.models.scores import AnyScore
from tests.support import ROOT

# Each layer may import only from those before it.
LAYERS = [
    ["core"],
    ["terminology"],
    ["text"],
    ["chart"],
    ["models"],
    ["assessment"],
    ["advice"],
    ["fhir"],
    ["settings"],
    ["site", "store"],
    ["auth", "entry_loader", "proposer"],
    ["runtime", "exports"],
    ["alerts", "study", "api"],
    ["dosimetry"],
    ["web"],
    ["doctor", "demo"],
    ["cli"],
    ["__init__"],
]
OUTSIDE = {"socket", "ssl", "http", "sqlite3", "subprocess", "requests", "urllib3", "sqlalchemy"}
OUTSIDE |= {"flask", "werkzeug", "granian", "click"}


def imports(path):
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
    assert {"cds.exports.reader", "cds.models.loader", "cds.terminology.mapping_files"}.isdisjoint(
        loaded
    )
    assert {"requests", "sqlalchemy", "flask", "numpy"}.isdisjoint(loaded)


def source_files():
    return [path for path in (ROOT / "cds").rglob("*.py") if "migrations" not in path.parts]


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_no_two_files_share_a_name():
    """A command's module is named for the command, so it may."""
    names = (p.name for p in source_files() if p.name != "__init__.py" and p.parent.name != "cli")
    assert repeated(names) == []


def test_no_two_classes_share_a_name():
    nodes = (node for path in source_files() for node in ast.walk(ast.parse(path.read_text())))
    assert repeated(node.name for node in nodes if isinstance(node, ast.ClassDef)) == []


def test_no_python_names_a_model_or_its_disease():
    ids = [path.stem for path in (ROOT / "cds/models/definitions").glob("*.toml")]
    ordinary = {"rt", "mcl", "relapse", "mortality", "reactivation"}
    words = {word for name in ids for word in name.split("-")} - ordinary
    named = re.compile(rf"\b({'|'.join(words | {'leukemia', 'lymphoma'})})\b", re.IGNORECASE)
    assert [str(path) for path in source_files() if named.search(path.read_text())] == []


@pytest.mark.parametrize(
    ("package", "any_kind"),
    [("scores", AnyScore), ("anchors", AnyAnchor), ("derivations", AnyDerivation)],
)
def test_only_its_own_package_knows_a_kind(package, any_kind):
    """`cds fit` writes new scores, and so has to name their kinds."""
    kinds = {f"{kind.__module__}.{kind.__name__}" for kind in get_args(get_args(any_kind)[0])}
    allowed = ROOT / "cds/models" / package, ROOT / "cds/study/fit"
    outside = [path for path in source_files() if not any(map(path.is_relative_to, allowed))]
    assert len(kinds) >= 4
    assert [str(path) for path in outside if kinds.intersection(imports(path))] == []


def test_help_lists_every_command_and_imports_none():
    modules = (ROOT / "cds/cli").glob("*.py")
    defines_one = re.compile(r"^def command\(", re.MULTILINE).search
    commands = {path.stem.replace("_", "-") for path in modules if defines_one(path.read_text())}
    script = (
        "import sys; from cds.cli import main; main(['--help'], standalone_mode=False)\n"
        "assert not [name for name in sys.modules if name.startswith('cds.cli.')]"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    listed = run.stdout.partition("Commands:\n")[2].splitlines()
    assert {line.split()[0] for line in listed} == commands
