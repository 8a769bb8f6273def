"""What both commands do with bad options, bad files and a reader that leaves."""

import os
import subprocess
import sys

import pytest
from oslo_config import cfg

from ovn_lb_provider import options, settings
from ovn_lb_provider.errors import ConfigError

from .harness import config

_DURATIONS = [
    *(("ovn", o.name) for o in options.OVN if o.name.endswith(("_timeout", "_interval"))),
    ("neutron", "timeout"),
    ("service_auth", "timeout"),
]


def _read(tmp_path, group, name, text):
    conf = cfg.ConfigOpts()
    options.register(conf)
    conf(["--config-file", str(config.write(tmp_path / "octavia.conf", {group: {name: text}}))])
    return settings.value(conf, name, group)


@pytest.mark.parametrize(("group", "name"), _DURATIONS)
@pytest.mark.parametrize("text", ["nan", "inf", "-inf", "-1", "0"])
def test_a_duration_must_be_positive_and_finite(tmp_path, group, name, text):
    assert _read(tmp_path, group, name, "7") == 7
    if text == "0" and name in ("ovsdb_probe_interval", "drain_timeout"):
        assert _read(tmp_path, group, name, text) == 0
        return
    with pytest.raises(ConfigError, match=rf"^\[{group}\] {name}: "):
        _read(tmp_path, group, name, text)


@pytest.mark.parametrize("text", ["", "1e300"])
def test_a_duration_that_no_wait_can_take(tmp_path, text):
    with pytest.raises(ConfigError, match=r"^\[ovn\] request_timeout: "):
        _read(tmp_path, "ovn", "request_timeout", text)


@pytest.mark.parametrize("group", ["neutron", "service_auth"])
def test_keystoneauths_timeout_is_refused_by_name(cloud, group):
    cloud.sections[group]["timeout"] = "-1"
    run = cloud.sync()
    assert (run.code, f"[{group}] timeout: -1" in run.err) == (1, True), run.err


def test_a_dollar_in_a_password_does_not_reveal_it(cloud):
    cloud.sections["service_auth"]["password"] = "open$esame"
    run = cloud.sync()
    assert "[service_auth] password: a $" in run.err
    assert "esame" not in run.err


def test_a_file_that_cannot_be_decoded_is_refused(cloud, tmp_path):
    (tmp_path / "10-good.conf").write_text("[ovn]\n")
    (tmp_path / "20-bad.conf").write_bytes("[ovn]\n# Zürich\n".encode("latin-1"))
    for flags in (["--config-dir", tmp_path], ["--config-file", tmp_path / "20-bad.conf"]):
        run = cloud.sync(*map(str, flags))
        assert (run.code, "file is not UTF-8" in run.err) == (1, True), run.err


def _run(cloud, command, *words, out):
    program = [sys.executable, "-m", f"ovn_lb_provider.cmd.{command}"]
    program += ["--config-file", cloud.conf(command), *words]
    run = subprocess.run(program, stdout=out, stderr=subprocess.PIPE, text=True, check=False)
    return run.returncode, run.stderr


@pytest.fixture
def abandoned():
    """A pipe whose reader has left, as ``head`` does."""
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_show_into_a_closed_pipe(cloud, api, front, abandoned):
    lb = api.create_lb(front)
    assert _run(cloud, "status", "show", lb.id, out=abandoned) == (0, "")
    assert _run(cloud, "status", "--help", out=abandoned) == (0, "")


def test_a_sync_into_a_closed_pipe_repairs_everything(cloud, api, ovn, front, abandoned):
    for _ in range(2):
        ovn.erase(api.create_lb(front))
    assert _run(cloud, "sync", out=abandoned) == (0, "")
    assert len(ovn.rows()) == 2


def test_a_result_that_cannot_be_written(cloud):
    with open("/dev/full", "w") as full:
        code, err = _run(cloud, "sync", out=full)
    assert (code, err.partition(": ")[2]) == (
        1,
        "cannot write the result: No space left on device\n",
    )
