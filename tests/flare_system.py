"""A provisioned NVIDIA FLARE system with its default settings and mutual TLS, on loopback."""

import socket
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack, suppress

import yaml

SERVER, ADMIN = "localhost", "admin@example.org"


class FlareSystem:
    def __init__(self, folder, *, clients):
        self.folder, self.clients = folder, clients
        self.kits = folder / "workspace/test/prod_00"
        self._processes = []

    def __enter__(self):
        from nvflare.fuel.flare_api.flare_api import new_secure_session

        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self._provision(port)
        with ExitStack() as stack:
            stack.callback(self._stop)
            self._start(SERVER, "server")
            wait_until(lambda: self.listening_on())
            for name in self.clients:
                self._start(name, "client", f"uid={name}")
            self._session = new_secure_session(ADMIN, str(self.kits / ADMIN), timeout=120)
            stack.callback(self._session.close)
            wait_until(lambda: len(self._session.get_system_info().client_info) == len(self.clients))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def run(self, job):
        """Submit a job's folder, and return its status once it has ended."""
        job_id = self._session.submit_job(str(job))
        wait_until(lambda: self._session.get_job_meta(job_id)["status"].startswith("FINISHED"))
        wait_until(lambda: not any(process.children() for process in self._processes))
        return self._session.get_job_meta(job_id)["status"]

    def listening_on(self):
        sockets = [each for process in self._processes for each in process.net_connections()]
        return {each.laddr.ip for each in sockets if each.status == "LISTEN"}

    def files_with(self, text, *, of=""):
        """Among the logs and stored jobs of one participant, or of all. FLARE's archives are looked into."""
        return [path for path in (self.kits / of).rglob("*") if path.is_file() and text.encode() in content(path)]

    def _provision(self, port):
        participants = [
            {"name": SERVER, "type": "server", "fed_learn_port": port},
            {"name": ADMIN, "type": "admin", "role": "project_admin"},
            *({"name": name, "type": "client"} for name in self.clients),
        ]
        builders = ["workspace.WorkspaceBuilder", "static_file.StaticFileBuilder", "cert.CertBuilder"]
        project = {
            "api_version": 3,
            "name": "test",
            "participants": [each | {"org": "test"} for each in participants],
            "builders": [
                {"path": f"nvflare.lighter.impl.{name}"} for name in [*builders, "signature.SignatureBuilder"]
            ],
        }
        (self.folder / "project.yml").write_text(yaml.safe_dump(project))
        command = [sys.executable, "-m", "nvflare.cli", "provision", "-p", "project.yml"]
        subprocess.run(command, cwd=self.folder, check=True)
        # By default the server stores its jobs in one folder for the whole machine.
        local = self.kits / SERVER / "local"
        resources = (local / "resources.json.default").read_text().replace("/tmp/nvflare", str(local.parent))
        (local / "resources.json").write_text(resources)

    def _start(self, name, kind, *settings):
        """The command of the kit's start.sh, without the loop that restarts it."""
        import psutil

        kit = self.kits / name
        command = [sys.executable, "-m", f"nvflare.private.fed.app.{kind}.{kind}_train", "-m", str(kit)]
        command += ["-s", f"fed_{kind}.json", "--set", "secure_train=true", "org=test", "config_folder=config"]
        self._processes.append(psutil.Popen([*command, *settings], cwd=kit, stdin=subprocess.DEVNULL))

    def _stop(self):
        import psutil

        for process in reversed(self._processes):
            with suppress(psutil.NoSuchProcess):
                for each in [*process.children(recursive=True), process]:
                    each.kill()
            process.wait()


def content(path):
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def wait_until(is_done, *, seconds=600):
    end = time.monotonic() + seconds
    while not is_done():
        assert time.monotonic() < end, "FLARE took too long"
        time.sleep(0.5)
