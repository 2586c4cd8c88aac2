"""Sending the outbox to the PACS. An object leaves the outbox only once the PACS has acknowledged it."""

import logging
import time
from pathlib import Path
from sqlite3 import Row

from pydicom import dcmread, uid
from pynetdicom import AE, Association
from pynetdicom.status import code_to_category

from monai_psscreen.service.options import Options, Peer
from monai_psscreen.service.problems import Problem, describe
from monai_psscreen.service.record import RESULTS, Record

logger = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS = 600


class Sender:
    def __init__(self, record: Record, options: Options, pacs: Peer) -> None:
        self._record, self._pacs = record, pacs
        tls = options.tls(receiving=False)
        self._tls = (tls, pacs.host) if tls else None
        self._entity = AE(options.title)
        self._entity.connection_timeout = 10
        for kind in (uid.ComprehensiveSRStorage, uid.EncapsulatedPDFStorage):
            self._entity.add_requested_context(kind, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])

    def send(self) -> bool:
        """Send the oldest objects, and say whether there were any."""
        due = self._record.run("SELECT * FROM outbox WHERE send_after <= ? ORDER BY rowid LIMIT 50", time.time())
        if due:
            self._send_all(due)
        if self._record.run("SELECT 1 FROM outbox WHERE refusals LIMIT 1"):
            raise Problem(f"{self._pacs.title} has refused some objects")
        return bool(due)

    def _send_all(self, due: list[Row]) -> None:
        title, host, port = self._pacs
        association = self._entity.associate(host, port, ae_title=title, tls_args=self._tls)
        if not association.is_established:
            raise Problem(f"{title} at {host}, port {port}, does not answer or rejects the association")
        try:
            for row in due:
                if association.is_established:
                    self._send_one(association, row["file"], row["refusals"])
        finally:
            association.release()

    def _send_one(self, association: Association, file: str, refusals: int) -> None:
        fault = _store(association, self._record.folder / RESULTS / file)
        if not fault:
            self._record.run("DELETE FROM outbox WHERE file = ?", file)
            return
        # It waits by itself, so that one object that the PACS dislikes holds up no other.
        wait = min(2**refusals, _LONGEST_WAIT_SECONDS)
        self._record.run(
            "UPDATE outbox SET refusals = refusals + 1, send_after = ? WHERE file = ?", time.time() + wait, file
        )
        logger.warning("%s did not take %s (%s). The next try is in %d s.", self._pacs.title, file, fault, wait)


def _store(association: Association, path: Path) -> str:
    """Why the object was not stored; empty if it was."""
    try:
        status = association.send_c_store(dcmread(path)).get("Status")
    except ValueError:
        return "it does not accept this SOP class"
    except OSError as error:
        return describe(error)
    if status is None:
        return "no answer"
    return "" if code_to_category(status) in ("Success", "Warning") else f"status 0x{status:04X}"
