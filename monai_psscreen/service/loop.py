"""The running service. One thread scores and decides; the inbox and the PACS, which may hang, have one each."""

import json
import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import date

from filelock import FileLock, Timeout

from monai_psscreen.apps.screener import Screener
from monai_psscreen.errors import InputError
from monai_psscreen.service.day_list import DayList
from monai_psscreen.service.decider import Decider
from monai_psscreen.service.inbox import Inbox
from monai_psscreen.service.intake import Intake
from monai_psscreen.service.monthly import write_monthly_page
from monai_psscreen.service.options import Options
from monai_psscreen.service.problems import Problem, Problems
from monai_psscreen.service.receiver import receiving
from monai_psscreen.service.record import Record
from monai_psscreen.service.result_files import RETRY_SECONDS, write_next_result
from monai_psscreen.service.scorer import Scorer
from monai_psscreen.service.sender import Sender

logger = logging.getLogger(__name__)

_IDLE_SECONDS, _AFTER_FAULT_SECONDS = 0.2, 2.0
# Work that grows with the inbox or the record rests this many times as long as it took.
_REST = 10
# A visit is quiet only once the inbox has been looked at, unless that hangs for this long.
_INBOX_LAG_SECONDS = 300


def run_service(options: Options, stop: threading.Event) -> None:
    """Serve until ``stop`` is set."""
    screener = Screener.from_bundle(options.bundle, device=options.device, runtime=options.runtime)
    if screener.model.info.origin.boxes:
        raise InputError("This model was trained on boxes, and the service scores whole photos. Use psscreen screen.")
    with ExitStack() as stack:
        record = stack.enter_context(Record(options.state, create=True))
        try:
            stack.enter_context(FileLock(options.state / "serve.lock", timeout=0))
        except Timeout as error:
            raise InputError(f"Another psscreen serve is using {options.state}. Stop it first.") from error
        service = Service(record, screener, options)
        sender = Sender(record, options, options.send_to) if options.send_to else None
        if options.allow:
            stack.enter_context(receiving(options, service.intake, service.problems))

        def repeat(doing: str, job: Callable[[], bool | None], *, rest: float = 0) -> None:
            """A job that returns True has more to do at once."""
            while not stop.is_set():
                pause, start = _AFTER_FAULT_SECONDS, time.thread_time()
                with service.problems.outliving(doing):
                    pause = 0 if job() else max(_IDLE_SECONDS, rest * (time.thread_time() - start))
                stop.wait(pause)

        def start(doing: str, job: Callable[[], bool | None], *, rest: float = 0) -> None:
            thread = threading.Thread(target=repeat, args=(doing, job), kwargs={"rest": rest})
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)

        if service.inbox:
            start("read the inbox", service.inbox.scan, rest=_REST)
        if sender:
            start("send to the PACS", sender.send)
        logger.info("Ready, with model %s.", screener.model.info.id)
        repeat("work", service.step)
    logger.info("Stopped.")


class Service:
    def __init__(self, record: Record, screener: Screener, options: Options) -> None:
        self._record, self._options = record, options
        record.add_model(screener.model.info)
        self.problems, self.intake = Problems(), Intake(record, options)
        self.inbox = None
        if options.inbox:
            self.inbox = Inbox(options.inbox, record, self.intake, quiet_seconds=options.quiet_seconds)
        self._scorer = Scorer(record, screener)
        self._decider = Decider(record, self._scorer, one_eye=options.one_eye)
        self._started = time.time()
        self._failed_at: dict[int, float] = {}
        last_day = record.value("SELECT max(decided_on) FROM visits WHERE model = ?", screener.model.info.id)
        self._stale_days = {date.fromisoformat(last_day)} if last_day else set()
        self._shown: object = None
        self._is_monthly_stale = True
        self._next_list = self._next_monthly = 0.0

    def step(self) -> bool:
        """Do what is most pressing, and say whether there was anything. A fault in one job stops no other."""
        is_busy = False
        with self.problems.outliving("decide a visit"):
            is_busy = self._decide_next()
        with self.problems.outliving("write a result"):
            is_busy |= write_next_result(self._record, send=bool(self._options.send_to))
        if not is_busy:
            with self.problems.outliving("score a photo"):
                is_busy = self._scorer.score_ahead()
        self._refresh_pages()
        return is_busy

    def _decide_next(self) -> bool:
        now = time.time()
        heard_until = max(self.inbox.caught_up, now - _INBOX_LAG_SECONDS) if self.inbox else now
        quiet_before = heard_until - self._options.quiet_seconds
        if quiet_before < self._started:  # A sender that found us down may be about to try again.
            return False
        unfinished = self.inbox.unfinished if self.inbox else set()
        self._failed_at = {visit: at for visit, at in self._failed_at.items() if now - at < RETRY_SECONDS}
        due = self._record.run(
            "SELECT * FROM visits WHERE quiet_since <= ?1 AND id NOT IN (SELECT value FROM json_each(?2)) "
            "AND patient NOT IN (SELECT value FROM json_each(?3)) ORDER BY quiet_since LIMIT 1",
            *(quiet_before, json.dumps(list(self._failed_at)), json.dumps(list(unfinished))),
        )
        if not due:
            if self._failed_at:
                raise Problem(f"visit {min(self._failed_at)} failed")
            return False
        self._failed_at[due[0]["id"]] = now
        self._stale_days.add(date.today())
        self._decider.decide(due[0])
        del self._failed_at[due[0]["id"]]
        self._is_monthly_stale = True
        return True

    def _refresh_pages(self) -> None:
        # The data version changes when another process writes to the record, as an import of verdicts does.
        shown = date.today(), self.problems.messages(), self._record.value("PRAGMA data_version")
        if shown != self._shown:
            self._stale_days.add(date.today())
            self._shown = shown
        if self._stale_days and time.monotonic() >= self._next_list:
            self._next_list = self._write("write the day's list", self._write_lists)
        if self._is_monthly_stale and time.monotonic() >= self._next_monthly:
            self._next_monthly = self._write("write the monthly page", self._write_monthly)

    def _write(self, doing: str, page: Callable[[], None]) -> float:
        """Returns the earliest time for the next."""
        pause, start = _AFTER_FAULT_SECONDS, time.thread_time()
        with self.problems.outliving(doing):
            page()
            pause = _REST * (time.thread_time() - start)
        return time.monotonic() + pause

    def _write_lists(self) -> None:
        for day in sorted(self._stale_days):
            DayList(self._record, self._scorer, day).write(self._options, self.problems.messages())
            self._stale_days.remove(day)

    def _write_monthly(self) -> None:
        write_monthly_page(self._record)
        self._is_monthly_stale = False
