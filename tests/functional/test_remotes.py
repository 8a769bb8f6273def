"""Remotes on the network: addresses, names and slow servers. Most other tests use ``unix:``."""

import contextlib
import resource
import select
import socket
import threading

import pytest

from ovn_lb_provider.errors import Outage
from ovn_lb_provider.ovsdb.northbound import Northbound

from .harness import ovsdb, wait
from .harness.layout import at, backends
from .harness.listening import Authority, over_tcp, reserve_port
from .harness.octavia_models import service
from .harness.replicas import opened


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.slow
def test_driver_and_agent_work_over_tcp(cloud, api, ovn, front, host):
    server = cloud.neutron.server(front)
    with over_tcp(ovn.nb, host) as nb, over_tcp(ovn.sb, host) as sb:
        cloud.sections["ovn"] = {"ovn_nb_connection": nb, "ovn_sb_connection": sb}
        cloud.configure()
        cloud.start_agent()

        lb = api.create_lb(front, service(server, monitor={}))
        ovn.set_health("offline", server)

        assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}
        wait.becomes(lambda: cloud.octavia.status(lb), "ACTIVE/ERROR")


@pytest.mark.slow
def test_servers_that_accept_and_never_answer_are_passed_over(cloud, api, ovn, front):
    with over_tcp(ovn.nb) as live, contextlib.closing(socket.socket()) as hung:
        hung.bind(("127.0.0.1", 0))
        hung.listen(socket.SOMAXCONN)
        silent = f"tcp:{at(*hung.getsockname())}"
        # A session picks a remote at random, so it takes several to be sure of meeting this one.
        workers = [cloud.start_worker(ovn_nb_connection=f"{silent},{live}") for _ in range(8)]

        balancers = [api.but(driver=w.driver, wait=False).create_lb(front) for w in workers]

        for lb in balancers:
            api.settle(lb.id)
        assert set(cloud.octavia.statuses(*balancers)) == {"ACTIVE/ONLINE"}
        assert len(ovn.rows()) == len(workers)


@contextlib.contextmanager
def _over_tls(database, directory):
    authority = Authority(directory, "nb")
    with reserve_port("127.0.0.1") as reserved:
        port = reserved.getsockname()[1]
        database.stop()
        database.start(f"--remote=pssl:{port}:127.0.0.1", *authority.server_flags())
        yield port, authority


@pytest.mark.own_ovn
def test_host_name_is_resolved_for_tls(ovn, tmp_path):
    with (
        _over_tls(ovn.nb, tmp_path) as (port, authority),
        opened(Northbound, f"ssl:localhost:{port}", authority=authority) as nb,
    ):
        assert nb.probe_mac() == ovn.probe_mac


def test_name_is_resolved_again_and_readers_do_not_wait(api, ovn, front, monkeypatch):
    lb, resolve = api.create_lb(front), socket.getaddrinfo
    addresses, asked, answer = ["127.0.0.1"], threading.Event(), threading.Event()

    def resolver(host, *args, **kwargs):
        if host != "localhost":
            return resolve(host, *args, **kwargs)
        asked.set()
        answer.wait(wait.PATIENCE)
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(addresses[0], *args, **kwargs)

    def trouble():
        with pytest.raises(Outage) as raised:
            nb.read(lb.id)
        return str(raised.value)

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    answer.set()
    with contextlib.ExitStack() as stack:
        with over_tcp(ovn.nb) as remote:
            port = remote.rpartition(":")[2]
            nb = stack.enter_context(opened(Northbound, f"tcp:localhost:{port}"))
            for each in (asked, answer, addresses):
                each.clear()

        wait.until(asked.is_set)
        with nb.reading(stale=True):
            assert len(nb.find("Load_Balancer", "name", lb.id)) == 1
        answer.set()
        wait.until(lambda: f"tcp:localhost:{port}: cannot resolve the name" in trouble())

        moved = f"ptcp:{port}:[::1]"
        ovsdb.rpc(ovn.nb._control, "ovsdb-server/add-remote", moved)
        stack.callback(ovsdb.rpc, ovn.nb._control, "ovsdb-server/remove-remote", moved)
        addresses.append("::1")
        wait.until(lambda: nb.connected)


@contextlib.contextmanager
def _slow_to_greet(port, seconds):
    """Yield a port that passes each connection on, after a while."""
    done = threading.Event()

    def relay(client):
        with contextlib.suppress(OSError), client:
            if done.wait(seconds):
                return
            with socket.create_connection(("127.0.0.1", port)) as server:
                other = {client: server, server: client}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=relay, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            done.set()
            listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.own_ovn
@pytest.mark.slow
def test_slow_handshake_gets_the_configured_time(ovn, tmp_path):
    with (
        _over_tls(ovn.nb, tmp_path) as (port, authority),
        _slow_to_greet(port, 3.5) as slow,
        opened(Northbound, f"ssl:127.0.0.1:{slow}", authority=authority) as nb,
    ):
        assert nb.probe_mac() == ovn.probe_mac


def test_a_process_with_over_a_thousand_open_files_connects(cloud, api, ovn, neutron, front):
    server, limits = neutron.server(front), resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1100):
            stack.enter_context(socket.socket())
        cloud.configure()

        lb = api.create_lb(front, service(server))

        assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}
