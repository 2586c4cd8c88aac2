"""Receiving DICOM objects by C-STORE."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial

from pydicom import Dataset, uid
from pydicom.pixels import get_decoder
from pynetdicom import AE, DEFAULT_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from monai_psscreen.errors import InputError
from monai_psscreen.service.intake import Intake, Unidentified
from monai_psscreen.service.options import Options
from monai_psscreen.service.problems import Problems

logger = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_COMPRESSED = (
    *(uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless),
    *(uid.JPEGBaseline8Bit, uid.JPEGLSNearLossless, uid.JPEG2000),
)


@contextmanager
def receiving(options: Options, intake: Intake, problems: Problems) -> Iterator[None]:
    def store(event: evt.Event) -> Dataset:
        sender = event.assoc.requestor.ae_title
        with problems.outliving("store what it is sent"):
            try:
                intake.add(io.BytesIO(event.encoded_dataset()), day=date.today(), sender=sender)
            except Unidentified:
                logger.warning("Refused an object from %s: it has no usable PatientID or StudyInstanceUID.", sender)
                return _status(CANNOT_UNDERSTAND, "No usable PatientID or StudyInstanceUID")
            return _status(SUCCESS)
        return _status(OUT_OF_RESOURCES, "Cannot store it now; send it again later")

    def log_rejection(event: evt.Event) -> None:
        request = event.assoc.requestor.primitive
        logger.warning("Rejected %r, which called %r.", request.calling_ae_title, request.called_ae_title)  # type: ignore[union-attr]

    entity = AE(options.title)
    entity.require_calling_aet, entity.require_called_aet = options.allow, True
    entity.maximum_associations, entity.maximum_pdu_size = 32, 2**20
    # A sender converts what we do not offer to take, whereas a photo that we cannot decode would be a retake.
    syntaxes = [*DEFAULT_TRANSFER_SYNTAXES, *(each for each in _COMPRESSED if get_decoder(each).is_available)]
    for context in AllStoragePresentationContexts:
        entity.add_supported_context(str(context.abstract_syntax), syntaxes)
    entity.add_supported_context(Verification)
    tls, handlers = options.tls(receiving=True), [(evt.EVT_C_STORE, store), (evt.EVT_REJECTED, log_rejection)]
    if tls:
        # pynetdicom would shake hands where it accepts, so one silent connection would keep all senders out.
        tls.wrap_socket = partial(tls.wrap_socket, do_handshake_on_connect=False)  # type: ignore[method-assign]
    try:
        entity.start_server((options.listen, options.port), block=False, ssl_context=tls, evt_handlers=handlers)  # type: ignore[arg-type]
    except OSError as error:
        raise InputError(f"Cannot listen on {options.listen}, port {options.port}: {error.strerror}.") from error
    logger.info("Listening on %s, port %d, as %s.", options.listen, options.port, options.title)
    try:
        yield
    finally:
        entity.shutdown()


def _status(code: int, comment: str = "") -> Dataset:
    status = Dataset()
    status.Status = code
    if comment:
        status.ErrorComment = comment
    return status
