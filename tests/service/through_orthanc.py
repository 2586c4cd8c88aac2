"""Pass FOLDER/photos through Orthanc and ``psscreen serve``, and save all that Orthanc then holds in FOLDER/held.

    unshare --map-root-user --net python through_orthanc.py FOLDER BUNDLE COUNT

Debian's Orthanc cannot be told to listen on loopback alone, so this runs in a network that has nothing else.
"""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from pathlib import Path

# It forwards all that it stores, which includes the service's own results.
FORWARD = """function OnStoredInstance(instanceId, tags, metadata)
  SendToModality(instanceId, 'psscreen')
end"""


def ask(path, body=None):
    connection = HTTPConnection("127.0.0.1", 8042)
    connection.request("POST" if body else "GET", path, body)
    response = connection.getresponse()
    assert response.status == 200, path
    return response.read()


def wait_for(condition):
    end = time.monotonic() + 240
    while time.monotonic() < end:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.2)
    raise TimeoutError


def main(folder, bundle, count):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    (folder / "forward.lua").write_text(FORWARD)
    settings = {"DicomAet": "ORTHANC", "DicomModalities": {"psscreen": ["PSSCREEN", "127.0.0.1", 11112]}}
    settings |= {"StorageDirectory": "stored", "IndexDirectory": "stored", "LuaScripts": ["forward.lua"]}
    (folder / "orthanc.json").write_text(json.dumps(settings))
    serve = [sys.executable, "-m", "monai_psscreen.cli", "serve", "--bundle", bundle, "--state", folder / "state"]
    serve += ["--port", "11112", "--allow", "ORTHANC", "--send-to", "ORTHANC@127.0.0.1:4242", "--quiet-seconds", "3"]

    with ExitStack() as stack:
        for command in (serve, ["Orthanc", folder / "orthanc.json"]):
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.terminate)
        wait_for(lambda: (folder / "state/report.html").exists() and ask("/system"))
        ask("/modalities/psscreen/echo", b"{}")
        for path in sorted(folder.glob("photos/*")):
            ask("/instances", path.read_bytes())
        wait_for(lambda: len(json.loads(ask("/instances"))) >= count)
        wait_for(lambda: {job["State"] for job in json.loads(ask("/jobs?expand"))} == {"Success"})
        (folder / "held").mkdir()
        for instance in json.loads(ask("/instances")):
            (folder / f"held/{instance}.dcm").write_bytes(ask(f"/instances/{instance}/file"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
