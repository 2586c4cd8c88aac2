"""The clinic service, as a process of its own between a camera and a PACS on loopback. Needs Linux.

    python benchmarks/service.py latency --bundle DIR   # seconds from going quiet to the decision, for four originals
    python benchmarks/service.py burst                  # 1,000 photos at once
    python benchmarks/service.py memory                 # ten such bursts in one day
    python benchmarks/service.py page                   # the pages, with 100,000 visits in the record; needs Chromium

All but the first use a tiny network and small photos, so that they show the service's own cost.
"""

import argparse
import io
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from pynetdicom import AE, evt

from monai_psscreen import Screener, store
from monai_psscreen.data.synthetic import Camera, draw_findings, draw_fundus
from monai_psscreen.metrics.shift import Reference
from monai_psscreen.networks import PSScreenNet
from monai_psscreen.referral.visits import NO_REFERRAL, REFER, RETAKE
from monai_psscreen.service.day_list import DayList
from monai_psscreen.service.monthly import write_monthly_page
from monai_psscreen.service.options import Options
from monai_psscreen.service.record import Record
from monai_psscreen.service.scorer import Scorer
from monai_psscreen.tasks import DEFAULT_TASKS

QUIET_SECONDS, BURST = 2, 1000
ORIGINAL, SMALL = (3456, 2304), (144, 132)


def drawn(seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    return draw_fundus(draw_findings(random), Camera(size=(264, 396)), random)[0]


def photo(pixels: np.ndarray, size: tuple[int, int], patient: int, eye: str) -> Dataset:
    """As cameras send them: a JPEG in an Ophthalmic Photography object."""
    picture, jpeg, dataset = Image.fromarray(pixels).resize(size), io.BytesIO(), Dataset()
    picture.save(jpeg, "JPEG", quality=95)
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    dataset.set_pixel_data(np.asarray(picture), "YBR_FULL", 8)
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([jpeg.getvalue()]), uid.JPEGBaseline8Bit
    dataset.PatientID, dataset.ImageLaterality = f"P{patient}", eye
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = f"2.25.{patient + 1}", f"2.25.{patient + 1}.1"
    return dataset


def tiny_bundle(root: Path) -> Path:
    network = PSScreenNet(backbone="test_resnet", stages=1, head_width=16, pretrained=False)
    reference = Reference.fit(np.random.default_rng(0).normal(size=(100, 32)), ["drawn"] * 100, {})
    store.StoredModel(root).save(
        network, store.describe(network, DEFAULT_TASKS, image_size=(32, 32), reference=reference)
    )
    return root


def wait_for(condition: Callable[[], object], pause: float) -> None:
    while not condition():
        time.sleep(pause)


class Clinic:
    def __init__(self, state: Path, port: int, process: subprocess.Popen, stored: set[str]) -> None:
        self.state, self.port, self.process, self.stored = state, port, process, stored

    def send(self, photos: list[Dataset]) -> None:
        camera = AE("CAMERA")
        camera.add_requested_context(uid.OphthalmicPhotography8BitImageStorage, uid.JPEGBaseline8Bit)
        association = camera.associate("127.0.0.1", self.port, ae_title="PSSCREEN")
        association.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        assert all(association.send_c_store(each).Status == 0 for each in photos)
        association.release()

    def count(self, rows: str) -> int:
        assert self.process.poll() is None, "The service has stopped."
        with closing(sqlite3.connect(self.state / "record.sqlite", timeout=60)) as connection:
            return connection.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

    def is_done(self) -> bool:
        waiting = ("visits WHERE quiet_since IS NOT NULL", "results WHERE write_after IS NOT NULL", "outbox")
        return not any(map(self.count, waiting))

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) / 256

    def cpu_seconds(self) -> float:
        return sum(map(int, Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15])) / 100


@contextmanager
def running(bundle: Path, state: Path) -> Iterator[Clinic]:
    stored: set[str] = set()

    def keep(event: evt.Event) -> int:
        stored.add(event.request.AffectedSOPInstanceUID)
        return 0

    pacs = AE("PACS")
    for kind in (uid.ComprehensiveSRStorage, uid.EncapsulatedPDFStorage):
        pacs.add_supported_context(kind)
    server = pacs.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "monai_psscreen.cli", "serve", "--bundle", bundle, "--state", state]
    command += ["--port", str(port), "--allow", "CAMERA", "--quiet-seconds", str(QUIET_SECONDS)]
    command += ["--send-to", f"PACS@127.0.0.1:{server.server_address[1]}"]
    with state.with_suffix(".log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            wait_for(lambda: (state / "report.html").exists() or process.poll() is not None, 0.2)
            assert process.poll() is None, Path(log.name).read_text()
            yield Clinic(state, port, process, stored)
        finally:
            process.terminate()
            pacs.shutdown()


def latency(folder: Path, bundle: Path) -> None:
    seconds = []
    with running(bundle, folder / "state") as clinic:
        for visit in range(3):
            clinic.send([photo(drawn(4 * visit + index), ORIGINAL, visit, "LR"[index % 2]) for index in range(4)])
            quiet = time.perf_counter() + QUIET_SECONDS
            wait_for(lambda: not clinic.count("visits WHERE quiet_since IS NOT NULL"), 0.05)
            seconds.append(time.perf_counter() - quiet)
            wait_for(clinic.is_done, 0.05)
            print(f"Visit {visit + 1}: decided {seconds[-1]:.2f} s after {QUIET_SECONDS} s of quiet, ", end="")
            print(f"and in the PACS after {time.perf_counter() - quiet:.2f} s", flush=True)
    screener, originals = Screener.from_bundle(bundle), sorted(folder.glob("state/photos/*/*"))
    screener.predict(originals[0])
    start = time.perf_counter()
    screener.predict(originals[-4:])
    plain = time.perf_counter() - start
    print(f"Scoring four such photos takes {plain:.2f} s. The slowest wait is {max(seconds) / plain:.2f} times that.")


def bursts(folder: Path, count: int, per_visit: int) -> None:
    bundle, eyes = tiny_bundle(folder / "model"), [drawn(seed) for seed in range(per_visit)]
    with running(bundle, folder / "state") as clinic:
        for sent in range(BURST, count + 1, BURST):
            numbers, before = range(sent - BURST, sent), clinic.cpu_seconds()
            clinic.send([photo(eyes[n % per_visit], SMALL, n // per_visit, "LR"[n % 2]) for n in numbers])
            wait_for(clinic.is_done, 1)
            visits = sent // per_visit
            assert clinic.count("scores") == clinic.count("photos WHERE status = 'ok'") == sent
            assert clinic.count("visits WHERE result IS NOT NULL") == visits
            assert len(clinic.stored) == 2 * clinic.count("results")
            cost = (clinic.cpu_seconds() - before) / BURST
            print(f"{sent} photos, {visits} visits, none lost: {clinic.megabytes():.0f} MB, ", end="")
            print(f"{1000 * cost:.0f} CPU ms a photo", flush=True)
    screener, start = Screener.from_bundle(bundle), time.process_time()
    screener.refer(sorted(folder.glob("state/photos/*/*"))[:200])
    print(f"That is {200 * cost / (time.process_time() - start):.1f} times the CPU of Screener.refer.")


def page(folder: Path, count: int = 100_000) -> None:
    """Four cameras over five years, with two photos a visit. A tenth of the visits are audited and graded."""
    from playwright.sync_api import sync_playwright

    screener, random = Screener.from_bundle(tiny_bundle(folder / "model")), np.random.default_rng(0)
    info = screener.model.info
    with Record(folder / "state", create=True) as record:
        record.add_model(info)
        with record.transaction():
            for number, decision in enumerate(random.choice([REFER, RETAKE, NO_REFERRAL], count, p=[0.1, 0.1, 0.8]), 1):
                month = 60 * (number - 1) // count
                day = f"{2020 + month // 12}-{month % 12 + 1:02}-15"
                decided = {"decision": decision, "model": info.id}
                where = {"patient": number, "issuer": "", "visit": "", "date": day, "camera": f"Camera {number % 4}"}
                record.insert("visits", **where, **decided, result=number, decided_on=day)
                is_audited = decision != RETAKE and random.random() < 0.11
                if is_audited:
                    record.insert("draws", result=number, audit=month, visit=number, decision=decision, weight=9)
                for eye in ("left", "right"):
                    name = f"{number}_{eye}"
                    blank = dict.fromkeys(("source", "study", "instance", "filing"), "")
                    blank |= {"filed_by_name": 0, "other_exam": 0, "arrived": 0, "status": "ok"}
                    row = record.insert("photos", visit=number, file=name, name=name, **blank)
                    filler = {"score": " " * 400, "thumbnail": " " * 2500}
                    features = random.normal(size=32).tobytes()
                    record.insert("scores", photo=row, weights=info.weights_sha256, features=features, **filler)
                    if is_audited:
                        refer = "yes" if random.random() < (0.6 if decision == REFER else 0.005) else "no"
                        record.insert("copies", name=name, result=number, photo=row, eye=eye)
                        record.insert("verdicts", copy=name, grader="A", date=day, refer=refer, labels="{}", blind=1)
        options = Options(bundle=folder, state=record.folder, allow=["CAMERA"])
        for name, write in {
            "monthly.html": lambda: write_monthly_page(record),
            "report.html": lambda: DayList(record, Scorer(record, screener), date.today()).write(options, []),
        }.items():
            start = time.process_time()
            write()
            size = (record.folder / name).stat().st_size / 2**20
            print(f"{count} visits: {name} has {size:.2f} MB, written in {time.process_time() - start:.2f} CPU s")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, system = browser.new_page(), browser.new_browser_cdp_session()

        def cpu_seconds() -> float:
            return sum(process["cpuTime"] for process in system.send("SystemInfo.getProcessInfo")["processInfo"])

        start = cpu_seconds()
        tab.goto((folder / "state/monthly.html").as_uri())
        assert tab.locator("svg").count() == 20
        print(f"Chromium opens monthly.html in {cpu_seconds() - start:.2f} CPU s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("latency", "burst", "memory", "page"))
    parser.add_argument("--bundle", type=Path, help="for latency")
    parser.add_argument("--per-visit", type=int, choices=(2, 4, 10, 20), default=4, help="photos, for burst and memory")
    arguments = parser.parse_args()
    if (arguments.part == "latency") != bool(arguments.bundle):
        parser.error("latency, and only latency, takes --bundle")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.part == "latency":
            latency(Path(scratch), arguments.bundle)
        elif arguments.part == "page":
            page(Path(scratch))
        else:
            bursts(Path(scratch), BURST if arguments.part == "burst" else 10 * BURST, arguments.per_visit)
