"""The two ways to give a database another schema: the installed one, with ``edit`` applied."""

import json
import subprocess

from . import ovsdb


def online(database, edit, **fields):
    run("ovsdb-client", "convert", database.remote, _schema_file(database, edit, **fields))


def offline(database, edit):
    database.stop()
    run("ovsdb-tool", "convert", database._file, _schema_file(database, edit))
    database.start()


def _schema_file(database, edit, **fields):
    schema = json.loads((ovsdb.SCHEMAS / f"ovn-{database._name}.ovsschema").read_text())
    edit(schema["tables"])
    schema |= fields
    database._schema = schema
    path = database._file.with_suffix(".new")
    path.write_text(json.dumps(schema))
    return path


def run(program, *arguments):
    subprocess.run([ovsdb.program(program), *arguments], check=True)
