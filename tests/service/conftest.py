import shutil
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from monai_psscreen import Screener
from monai_psscreen.service import inbox, loop
from monai_psscreen.service.options import Options
from monai_psscreen.service.record import Record
from monai_psscreen.store import StoredModel
from tests.helpers import fundus
from tests.service.peers import wait_for


@pytest.fixture(scope="session")
def model(trained, tmp_path_factory):
    """A model that refers the eye ``ill``, and none of the eyes ``clear``."""
    root = tmp_path_factory.mktemp("service") / "model"
    shutil.copytree(trained, root, ignore=shutil.ignore_patterns("cache"))
    eyes = [fundus(seed) for seed in range(8)]
    table = Screener.from_bundle(root).predict(eyes)
    ranked = table[table["message"] == ""]["amd_probability"].sort_values()
    *clear, ill = (eyes[index] for index in ranked.index)
    stored = StoredModel(root)
    rule = {"amd": 1, "diabetic_retinopathy": 2}
    policy = {
        "thresholds": {"amd": float(ranked.to_numpy()[-2:].mean()), "diabetic_retinopathy": 1 - 1e-9},
        "threshold_grades": {"diabetic_retinopathy": 2},
        "referral": rule,
        "excluded": [name for name, task in stored.tasks.items() if task.refers and name not in rule],
        "referral_margin": 0.0,
    }
    stored.update(stored.info.model_copy(update=policy))
    return SimpleNamespace(root=root, clear=clear, ill=ill, screener=Screener.from_bundle(root))


@pytest.fixture
def quick(monkeypatch):
    """The service's waits, cut short."""
    monkeypatch.setattr(inbox, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(loop, "_REST", 0)
    monkeypatch.setattr(loop, "_IDLE_SECONDS", 0.05)
    monkeypatch.setattr(loop, "_AFTER_FAULT_SECONDS", 0.1)


@pytest.fixture
def start(model, tmp_path, quick):
    """Opens the service on ``tmp_path``'s state and inbox, without threads. Its ``settle`` does all that is due."""
    (tmp_path / "inbox").mkdir()
    with ExitStack() as stack:

        def start(screener=model.screener, **given):
            given = {"bundle": model.root, "state": tmp_path / "state", "inbox": tmp_path / "inbox"} | given
            options = Options(**{"quiet_seconds": 0} | given)
            record = stack.enter_context(Record(options.state, create=True))
            service = loop.Service(record, screener, options)

            def settle():
                service.inbox.scan()
                while service.step():
                    service.inbox.scan()
                return service.problems.messages()

            return SimpleNamespace(
                service=service, record=record, settle=settle, state=options.state, inbox=options.inbox
            )

        yield start


@pytest.fixture
def serve(model, tmp_path, quick):
    """Runs the whole service in a thread, and returns its state."""
    stop, threads = threading.Event(), []

    def serve(**given):
        options = Options(bundle=model.root, state=tmp_path / "state", **{"quiet_seconds": 0.3} | given)
        threads.append(threading.Thread(target=loop.run_service, args=(options, stop)))
        threads[-1].start()
        wait_for((options.state / "report.html").exists)
        return options.state

    yield serve
    stop.set()
    for thread in threads:
        thread.join()
