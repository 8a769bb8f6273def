"""``octavia.conf`` as installers and people write it."""

import pytest
from oslo_config import cfg

from ovn_lb_provider import engine

from .harness import config, listening

_TLS = ("private_key", "certificate", "ca_cert")
_PLAIN = "ovn_nb_connection = {live}\n"
_SPELLINGS = {
    "spaces in the list": "ovn_nb_connection = {dead} , {live}  \n",
    "trailing comma": "ovn_nb_connection = {dead},{live},\n",
    "trailing comma and space": "ovn_nb_connection={live}, \n",
    "list on several lines": "ovn_nb_connection = {dead},\n    {live}\n",
    "quoted list": 'ovn_nb_connection = "{dead},{live}"\n',
    "Windows line ends": "ovn_nb_connection = {live}\r\novsdb_probe_interval = 5000\r\n",
    "last value wins": "ovn_nb_connection = {dead}\n[ovn]\n" + _PLAIN,
    "empty TLS options": _PLAIN + "".join(f"ovn_nb_{name} =\n" for name in _TLS),
    "unused TLS paths": _PLAIN + "".join(f"ovn_nb_{name} = {{missing}}\n" for name in _TLS),
    "options of Neutron's": _PLAIN + "ovn_metadata_enabled = True\novn_l3_scheduler = chance\n",
}


@pytest.fixture
def places(cloud, ovn):
    with listening.over_tcp(ovn.nb) as live, listening.reserve_port("127.0.0.1") as closed:
        dead = f"tcp:127.0.0.1:{closed.getsockname()[1]}"
        yield {"live": live, "dead": dead, "missing": cloud.directory / "missing.pem"}
        engine.shutdown()


def _assert_works(cloud, front):
    lb = cloud.api.create_lb(front)
    assert (cloud.octavia.status(lb), len(cloud.ovn.rows(lb))) == ("ACTIVE/ONLINE", 1)


@pytest.mark.parametrize("spelling", _SPELLINGS)
def test_spelling_of_the_ovn_section(cloud, places, front, spelling):
    path = config.write(cloud.directory / "octavia.conf", cloud.sections | {"ovn": {}})
    with path.open("a", newline="") as stream:
        stream.write("[ovn]\n" + _SPELLINGS[spelling].format(**places))
    config.load(path)

    _assert_works(cloud, front)


@pytest.fixture
def snippets(cloud, places):
    """A directory with one file for each section, and one more that corrects the remote."""
    directory = cloud.directory / "octavia.conf.d"
    directory.mkdir()
    sections = cloud.sections | {"ovn": {"ovn_nb_connection": places["dead"]}}
    for name, options in sections.items():
        config.write(directory / f"10-{name}.conf", {name: options})
    config.write(directory / "20-site.conf", {"ovn": {"ovn_nb_connection": places["live"]}})
    (directory / "30-site.conf.orig").write_text("[ovn]\novn_nb_connection = left:over\n")
    return directory


def test_driver_reads_a_config_dir(cloud, snippets, front):
    cfg.CONF(["--config-dir", str(snippets)], project="octavia", default_config_files=[])

    _assert_works(cloud, front)


def test_sync_reads_a_config_dir_over_its_config_file(cloud, api, ovn, snippets, front):
    lb = api.create_lb(front)
    ovn.erase(lb)

    run = cloud.sync("--config-dir", str(snippets), ovn_nb_connection="left:over")

    assert (run.code, len(ovn.rows(lb))) == (0, 1)
