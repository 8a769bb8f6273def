"""A fourth chassis for the production sandbox, on the kernel datapath of an emulated machine.

So the host's kernel needs neither Open vSwitch nor SCTP. The guest's root is the host's, read-only
under an overlay, so every program has its usual path and there is no image to build.
"""

import os
import re
import shlex
import shutil

from tools.lib.sandbox import chassis, host, services
from tools.lib.sandbox.chassis import KERNEL, LINKS
from tools.lib.sandbox.settings import CHASSIS, HERE, HOME, INSTALL_LOG, PYTHON
from tools.lib.sandbox.shell import locked, logged, output, remove, say, sh, wait_for

ROOT = HOME / "kernel"

_EARLY_MODULES = ("virtio_pci", "virtio_net", "9pnet_virtio", "9p", "overlay")
_INIT = f"""\
#!/busybox sh
/busybox mkdir /bin /lower /rw /host; /busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /lower
mount -t tmpfs rw /rw; mkdir /rw/upper /rw/work
mount -t overlay -o lowerdir=/lower,upperdir=/rw/upper,workdir=/rw/work root /host
mount -t proc proc /host/proc; mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev; mount -t tmpfs run /host/run
mkdir -p /host/usr/lib/modules; mount --bind /lower{ROOT}/lib/modules /host/usr/lib/modules
exec switch_root /host "$@"
"""


def install() -> None:
    host.install_packages(["busybox-static", "kmod", "qemu-system-x86"])
    with locked(HOME / "kernel.lock"):
        if (ROOT / "initrd").exists():
            return
        say("unpacking Debian's kernel (first time only)")
        remove(ROOT)
        (early := ROOT / "early/modules").mkdir(parents=True)
        depends = output("apt-cache", "depends", "linux-image-amd64")
        (version,) = re.findall(r"Depends: linux-image-(\S+)", depends)
        logged(INSTALL_LOG, "apt-get", "download", f"linux-image-{version}", cwd=ROOT)
        sh("dpkg-deb", "--extract", *ROOT.glob("*.deb"), ROOT)
        sh("depmod", "--basedir", ROOT, version)
        needed = output("modprobe", "-d", ROOT, "-S", version, "-D", "-a", *_EARLY_MODULES)
        for number, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", needed))):
            shutil.copy(module, early / f"{number:02}.ko")
        shutil.copy("/bin/busybox", early.parent)
        (early.parent / "init").write_text(_INIT)
        (early.parent / "init").chmod(0o755)
        pack = "find . | busybox cpio -o -H newc > ../initrd.new && mv ../initrd.new ../initrd"
        logged(INSTALL_LOG, "sh", "-c", pack, cwd=early.parent)


def start() -> None:
    """Inside the sandbox."""
    cards = []
    for number, link in enumerate(LINKS):
        tap = chassis.cable(KERNEL, link)
        sh("ip", "tuntap", "add", tap, "mode", "tap")
        sh("ip", "link", "set", tap, "master", link)
        chassis.deafen(CHASSIS, tap)
        cards += ["-netdev", f"tap,id={link},ifname={tap},script=no,downscript=no"]
        cards += ["-device", f"virtio-net-pci,netdev={link},romfile=,mac=52:54:00:00:00:0{number}"]
    address = f"{chassis.MANAGEMENT}.{chassis.number(KERNEL)}"
    init = f"{PYTHON} -I -S {HERE}/kernel_guest.py serve {address} {' '.join(LINKS)}"
    flags = (
        f"console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests PATH={os.environ['PATH']}"
    )
    share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
    machine = [
        *("qemu-system-x86_64", "-accel", "tcg", "-m", "1024", "-nodefaults", "-no-reboot"),
        *("-display", "none", "-serial", "stdio", "-virtfs", share, *cards),
        *("-kernel", str(next(ROOT.glob("boot/vmlinuz-*"))), "-initrd", str(ROOT / "initrd")),
        *("-append", f"{flags} -- {init}"),
    ]
    services.define("qemu", shlex.join(machine), shlex.join([*chassis.on(KERNEL), "true"]))
    services.start("qemu")
    chassis.join(KERNEL)
    # On Linux 6.1.196, the ovs-vswitchd that has made the datapath gets none of its packets.
    switch = chassis.service(KERNEL, "ovs-vswitchd")
    sh(*chassis.on(KERNEL), "ovs-appctl", "exit")
    wait_for(f"{switch} to end", lambda: not services.process_group(switch))
    services.start(switch)
