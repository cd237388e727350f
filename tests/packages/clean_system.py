"""A minimal Debian of this machine's release in a folder, entered with its own mounts and processes."""

import platform
import re
import shlex

from manual import run

# What a user types as root needs no sudo, and nobody is there to answer apt.
PREAMBLE = """
sudo() { "$@"; }
export DEBIAN_FRONTEND=noninteractive
cd /root
"""


def bootstrap(folder):
    settings = re.findall(r"^Acquire::(?:Check-|\w+::Proxy).*", run("apt-config", "dump"), re.MULTILINE)
    settings += ['APT::Get::Assume-Yes "true";', 'APT::Install-Recommends "false";']
    options = [f"--aptopt={setting}" for setting in settings]
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    run(
        "mmdebstrap",
        "--variant=apt",
        "--skip=cleanup/apt/lists",
        "--dpkgopt=force-unsafe-io",
        *options,
        release,
        folder,
    )


class CleanSystem:
    def __init__(self, folder):
        self.folder = folder
        self.mounts = {}

    def share(self, outside, inside, mode="ro"):
        (self.folder / inside.lstrip("/")).mkdir(parents=True, exist_ok=True)
        self.mounts[inside] = (outside, mode)

    def __call__(self, script, online=False, status=0, **env):
        """The script sees none of this machine's variables. Unless `online`, it has only a loopback of its own."""
        root = str(self.folder)
        steps = [
            ("mount", "-t", "proc", "proc", f"{root}/proc"),
            ("mount", "-t", "sysfs", "-r", "sysfs", f"{root}/sys"),
        ]
        steps += [
            ("mount", "--bind", "-o", mode, str(path), root + inside) for inside, (path, mode) in self.mounts.items()
        ]
        if not online:
            steps.append(("ip", "link", "set", "lo", "up"))
        variables = {"HOME": "/root", "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", **env}
        assignments = [f"{name}={value}" for name, value in variables.items()]
        steps.append(("chroot", root, "env", "-i", *assignments, "bash", "-ec", PREAMBLE + script))
        namespaces = ["--mount", "--pid", "--kill-child", *([] if online else ["--net"])]
        return run("unshare", *namespaces, "sh", "-ec", "\n".join(map(shlex.join, steps)), status=status)

    def install(self, *packages):
        self(shlex.join(["apt-get", "install", *packages]), online=True)

    def check_it_cannot_compile(self):
        packages = self("dpkg-query -W -f '${Package}\\n'").split()
        assert "libc6" in packages
        assert [name for name in packages if re.fullmatch(r".*-dev|(gcc|g\+\+|cpp|clang)(-\d+)?|cmake", name)] == []
