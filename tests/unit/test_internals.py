"""Only ``ovsdb.internals`` knows the libraries' insides, and what some releases of them lack."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest
from ovs import jsonrpc, reconnect, stream
from ovs.db import data, idl
from ovsdbapp.backend.ovs_idl import connection, transaction

import ovn_lb_provider

ROOT = Path(ovn_lb_provider.__file__).parent
_LIBRARIES = ("ovs", "ovsdbapp")
_NOT_IN_EVERY_RELEASE = {"add_op", "db_sync"}


def _private_names(*things):
    source = "".join(map(inspect.getsource, things))
    return set(re.findall(r"(?:\.|def )(_[a-zA-Z]\w*)", source))


_PRIVATE = _private_names(jsonrpc, reconnect, stream, data, idl, connection, transaction)


def _uses(tree):
    """Yield each name with the text of what it is looked up in."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=owner, attr=name):
                yield ast.unparse(owner), name
            case ast.Call(
                func=ast.Name(id="getattr" | "setattr" | "hasattr"),
                args=[owner, ast.Constant(value=name), *_],
            ):
                yield ast.unparse(owner), name
            case ast.FunctionDef(name=name):
                yield "self", name
            case ast.ImportFrom(module=module, names=aliases) if module:
                yield from ((module, alias.name) for alias in aliases)


def _trespasses(source, namespace):
    tree = ast.parse(source)
    found = {name for _, name in _uses(tree) if re.fullmatch(r"_[A-Z]\w*[a-z]__\w+", name)}
    for owner, name in _uses(tree):
        ours = owner in ("self", "cls", "super()", "internals") or owner.startswith(ROOT.name)
        if not ours and name in _PRIVATE | _NOT_IN_EVERY_RELEASE:
            found.add(name)
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            bases = namespace[node.name].__mro__
            theirs = _private_names(*(b for b in bases if b.__module__.split(".")[0] in _LIBRARIES))
            found |= {name for _, name in _uses(node)} & theirs
    return found


def test_no_other_module_uses_such_a_name():
    # Only a Neutron that has db_sync loads the plugin.
    exempt = {ROOT / "ovsdb/internals.py", ROOT / "cmd/neutron_plugin.py"}
    found = {}
    for path in set(ROOT.rglob("*.py")) - exempt:
        name = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        module = importlib.import_module(name.removesuffix(".__init__"))
        found[name] = _trespasses(path.read_text(), vars(module))

    assert "ovn_lb_provider.ovsdb.session" in found
    assert {name: each for name, each in found.items() if each} == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("row._table.name", "_table"),
        ("getattr(row, '_data')", "_data"),
        ("self._Session__connect()", "_Session__connect"),
        ("sent.add_op(op)", "add_op"),
        ("from neutron_lib.ovn import db_sync", "db_sync"),
        ("class Mine(Idl):\n def f(self): return self._session", "_session"),
    ],
)
def test_each_kind_of_use_is_found(source, name):
    assert _trespasses(source, {"Mine": idl.Idl}) == {name}
