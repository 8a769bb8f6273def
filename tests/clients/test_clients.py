"""Tools that were written against the amphora provider, used by an ordinary project."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ovn_lb_provider.model.features import HELP
from tests.e2e.world import reaches
from tools.lib.sandbox.clients import ANSIBLE, TOFU

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def flavor(admin):
    return admin.flavor("full", **dict.fromkeys(HELP, True))


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "OS_CLOUD"}
    env |= {"HOME": str(cwd), "ANSIBLE_REMOTE_TMP": str(cwd), "LC_ALL": "C.UTF-8"}
    how = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(command, cwd=cwd, env=env, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_ansible(cloud, world, flavor, tmp_path):
    def play(*tasks):
        steps = [
            {f"openstack.cloud.{module}": {"cloud": "demo"} | given} for module, given in tasks
        ]
        book = {"hosts": "localhost", "gather_facts": False, "tasks": steps}
        (tmp_path / "play.json").write_text(json.dumps([book]))
        return run(ANSIBLE / "bin/ansible-playbook", "play.json", cwd=tmp_path)

    def member(vm, **more):
        given = {"name": vm.name, "pool": "web", "address": vm.address(), "protocol_port": 8080}
        return "lb_member", given | more

    lb = {"name": "ansible", "vip_subnet": world.front.v4.id, "flavor": flavor}
    listener = {"name": "https", "load_balancer": "ansible", "protocol_port": 443}
    tasks = [
        ("loadbalancer", lb),
        ("lb_listener", listener | {"protocol": "HTTPS"}),
        ("lb_pool", {"name": "web", "listener": "https", "protocol": "HTTPS"}),
        member(world.web1, monitor_port=80),
    ]
    play(*tasks)
    (made,) = cloud.octavia.find("loadbalancers", name="ansible")
    reaches(made["vip_address"], world.web1, source=world.near, port=443)
    assert "changed=0" in play(*tasks)

    play(
        ("loadbalancer", lb | {"description": "changed"}),
        member(world.web3),
        member(world.web1, state="absent"),
    )
    reaches(made["vip_address"], world.web3, source=world.near, port=443)
    assert cloud.octavia.get(f"loadbalancers/{made['id']}")["description"] == "changed"

    play(("loadbalancer", {"name": "ansible", "state": "absent"}))
    assert cloud.octavia.find("loadbalancers", name="ansible") == []


def test_opentofu(cloud, world, flavor, tmp_path):
    def tofu(*words, members=()):
        values = {"flavor": flavor, "subnet": world.front.v4.id}
        values["members"] = {vm.name: vm.address() for vm in members}
        (tmp_path / "terraform.tfvars.json").write_text(json.dumps(values))
        return run(TOFU / "bin/tofu", *words, "-no-color", cwd=tmp_path)

    shutil.copy(Path(__file__).with_name("main.tf"), tmp_path)
    tofu("init", f"-plugin-dir={TOFU}/plugins")
    for members in (world.web1, world.web2), (world.web2, world.web3):
        tofu("apply", "-auto-approve", members=members)
        vip = json.loads(tofu("output", "-json"))["vip"]["value"]
        reaches(vip, *members, source=world.near, port=443)
        tofu("plan", "-detailed-exitcode", members=members)

    tofu("destroy", "-auto-approve", members=members)
    assert cloud.octavia.find("loadbalancers", name="tofu") == []
