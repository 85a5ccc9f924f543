"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join((*prefix, *path.relative_to(ROOT).with_suffix("").parts)): path
    for folder, prefix in (("fastops", ()), ("models", ("fastops",)))
    for path in (ROOT / folder).rglob("*.py")
}


def imported_by(module):
    """The project's own modules, wherever in the file they are imported."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for alias in node.names:
                names = f"{base}.{alias.name}", base, f"{base}.__init__"
                yield from [name for name in names if name in FILES][:1]


def test_no_cycle():
    order = TopologicalSorter({module: set(imported_by(module)) for module in FILES})
    assert set(order.static_order()) == set(FILES)


def test_the_ops_know_nothing_of_the_models():
    for module in FILES:
        if not module.startswith("fastops.models"):
            assert not [name for name in imported_by(module) if name.startswith("fastops.models")]
