"""The running service, between real DICOM peers on loopback."""

import io
import resource
import socket
import ssl
import subprocess
import sys
import threading
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from PIL import Image
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate

from monai_psscreen import InputError
from monai_psscreen.referral.visits import NO_REFERRAL, REFER, RETAKE
from monai_psscreen.service.loop import run_service
from monai_psscreen.service.options import Options
from tests.service.peers import (
    RESULT_CLASSES,
    dciodvfy_errors,
    free_port,
    history,
    listed,
    needs,
    pacs,
    photo,
    query,
    save,
    send,
    wait_for,
)


def test_it_refuses_strangers_outlives_bad_objects_and_waits_for_the_pacs(serve, model):
    port, pacs_port, (left, right) = free_port(), free_port(), model.clear[:2]
    state = serve(allow=["CAMERA"], port=port, send_to=f"PACS@127.0.0.1:{pacs_port}", quiet_seconds=2)
    good = [photo(left, "P1", "L"), photo(model.ill, "P1", "R")]
    assert send(port, *good, title="STRANGER") is send(port, *good, called="OTHER") is None
    with pytest.raises(InputError, match="Another psscreen serve"):
        run_service(Options(bundle=model.root, state=state, allow=["CAMERA"]), threading.Event())

    nobodys = [photo(left, "", "L"), photo(left, "ANONYMOUS", "L"), photo(left, "P3", "L", StudyInstanceUID="")]
    cut_short = photo(right, "P2", "R", PixelData=right.tobytes()[:1000])
    assert send(port, *nobodys, cut_short, photo(left, "P2", "L"), *good, *good) == [0xC000] * 3 + [0] * 6
    assert len(list(state.glob("photos/*/*"))) == 4
    wait_for(lambda: "cannot send to the PACS" in (state / "report.html").read_text("utf-8"))

    refused = {(good[0].StudyInstanceUID, uid.EncapsulatedPDFStorage)}
    with pacs(pacs_port, status=lambda each: 0xA700 * ((each.StudyInstanceUID, each.SOPClassUID) in refused)) as stored:
        wait_for(lambda: len(stored) == 3)
        refused.clear()
        wait_for(lambda: not query(state, "SELECT * FROM outbox"))
    studies = {good[0].StudyInstanceUID, cut_short.StudyInstanceUID}
    got = Counter((each.StudyInstanceUID, each.SOPClassUID) for each in stored)
    assert got == {(study, kind): 1 for study in studies for kind in RESULT_CLASSES}
    assert history(state) == {"P1": [REFER], "P2": [RETAKE]}
    wait_for(lambda: "cannot send" not in (state / "report.html").read_text("utf-8"))


def test_tls_admits_only_signed_senders_and_reaches_the_pacs(serve, model, tmp_path):
    needs("openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate], check=True)
    unsigned, signed = (ssl.create_default_context(cafile=certificate) for _ in range(2))
    of_pacs = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    for context in (signed, of_pacs):
        context.load_cert_chain(certificate, key)
    port, pacs_port = free_port(), free_port()
    tls = {"tls_certificate": certificate, "tls_key": key, "tls_ca": certificate}
    state = serve(allow=["CAMERA"], port=port, send_to=f"PACS@127.0.0.1:{pacs_port}", **tls)

    ill = photo(model.ill, "P1", "R")
    assert send(port, ill) is send(port, ill, tls=unsigned) is None
    with pacs(pacs_port, tls=of_pacs) as stored, socket.create_connection(("127.0.0.1", port)):  # That one is silent.
        assert send(port, ill, tls=signed) == [0]
        wait_for(lambda: len(stored) == 2)
    assert history(state) == {"P1": [REFER]}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, to make another process's writes fail")
def test_a_kill_and_a_full_disk_lose_and_double_nothing(model, tmp_path):
    port, pacs_port, state = free_port(), free_port(), tmp_path / "state"
    (tmp_path / "inbox").mkdir()
    command = [sys.executable, "-m", "monai_psscreen.cli", "serve", "--bundle", model.root, "--state", state]
    command += ["--port", str(port), "--allow", "CAMERA", "--send-to", f"PACS@127.0.0.1:{pacs_port}"]
    command += ["--quiet-seconds", "2", "--inbox", tmp_path / "inbox"]
    log = []

    def read_until(service, text):
        for line in service.stdout:
            log.append(line)
            if text in line:
                return
        pytest.fail("".join(log))

    @cache
    def visit(number):
        return [photo(pixels, f"SECRET{number}", eye) for pixels, eye in zip(model.clear, "LR", strict=False)]

    with pacs(pacs_port) as stored:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as service:
            try:
                read_until(service, "Ready")
                save(photo(model.ill, "ANONYMOUS", "R", PatientSex="Müllerová"), tmp_path / "inbox/SECRET.dcm")
                assert send(port, *visit(1), *visit(2)) == [0] * 4
                resource.prlimit(service.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
                assert send(port, *visit(3)) == [0xA700] * 2
                read_until(service, "cannot decide")
                resource.prlimit(service.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
                assert send(port, *visit(3), *visit(4)) == [0] * 4
                read_until(service, "Decided")
            finally:
                service.kill()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as service:
            try:
                read_until(service, "Ready")
                assert send(port, *visit(1), *visit(4)) == [0] * 4
                wait_for(lambda: len(listed(state)) == 5 and len({each.SOPInstanceUID for each in stored}) >= 8)
            finally:
                service.terminate()
            read_until(service, "Stopped")
    assert service.returncode == 0
    assert history(state) == {f"SECRET{number}": [NO_REFERRAL] for number in (1, 2, 3, 4)}
    assert len({each.SOPInstanceUID for each in stored}) == 8
    assert query(state, "SELECT count(*) FROM photos") == query(state, "SELECT count(*) FROM scores") == [(9,)]
    assert [line for line in log if any(name in line for name in ("SECRET", "ller", "ANONYMOUS"))] == []


@pytest.mark.slow
def test_orthanc_forwards_studies_and_gets_both_objects_back(model, tmp_path):
    needs("Orthanc", "dciodvfy", "unshare", "ip")
    compressed, jpeg = photo(model.clear[1], "P2", "R", PhotometricInterpretation="YBR_FULL_422"), io.BytesIO()
    Image.fromarray(model.clear[1] // 20).save(jpeg, "JPEG")
    compressed.PixelData, compressed.file_meta.TransferSyntaxUID = encapsulate([jpeg.getvalue()]), uid.JPEGBaseline8Bit
    photos = [photo(model.clear[0], "P1", "L"), photo(model.ill, "P1", "R"), compressed]
    for number, dataset in enumerate(photos):
        save(dataset, tmp_path / f"photos/{number}.dcm")
    script = Path(__file__).with_name("through_orthanc.py")
    subprocess.run(["unshare", "-rn", sys.executable, script, tmp_path, model.root, "7"], check=True)

    held = {path: dcmread(path) for path in tmp_path.glob("held/*")}
    results = {path: each for path, each in held.items() if each.SOPClassUID in RESULT_CLASSES}
    got = Counter((each.PatientID, each.StudyInstanceUID, each.SOPClassUID) for each in results.values())
    assert got == {(each.PatientID, each.StudyInstanceUID, kind): 1 for each in photos for kind in RESULT_CLASSES}
    assert history(tmp_path / "state") == {"P1": [REFER], "P2": [RETAKE]}
    assert query(tmp_path / "state", "SELECT status FROM photos") == [("ok",)] * 3
    assert [error for path in results for error in dciodvfy_errors(path)] == []
