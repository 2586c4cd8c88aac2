"""The options of ``psscreen serve``, whose ``--help`` describes them."""

import re
import ssl
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from monai_psscreen.data.filing.patients import DETAILS
from monai_psscreen.errors import InputError
from monai_psscreen.settings import Location, Runtime, Validated


def _title(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text.strip()):
        raise ValueError(f"an AE title has 1 to 16 ASCII characters and no backslash, got {text!r}")
    return text.strip()


Title = Annotated[str, AfterValidator(_title)]
Port = Annotated[int, Field(ge=1, le=65535)]


class Peer(NamedTuple):
    title: Title
    host: str
    port: Port


class Options(Validated):
    bundle: Location
    state: Location
    inbox: Location | None = None
    allow: list[Title] = Field(default_factory=list)
    port: Port = 11112
    listen: str = Field("127.0.0.1", min_length=1)
    title: Title = "PSSCREEN"
    send_to: Peer | None = None
    tls_certificate: Location | None = None
    tls_key: Location | None = None
    tls_ca: Location | None = None
    quiet_seconds: float = Field(60, ge=0, le=86_400)
    patient_from_name: re.Pattern[str] | None = None
    dicom_visit: Literal["study", "date"] = "study"
    one_eye: bool = False
    device: str = "auto"
    runtime: Runtime = "torch"

    @field_validator("allow", mode="before")
    @classmethod
    def _between_commas(cls, titles: list[str]) -> list[str]:
        return [title for each in titles for title in each.split(",")]

    @field_validator("send_to", mode="before")
    @classmethod
    def _title_host_and_port(cls, text: Any) -> Any:
        match = re.fullmatch(r"(.+)@\[?([^\[\]]+)\]?:(\d+)", text)
        if not match:
            raise ValueError(f"expected TITLE@HOST:PORT, as in PACS@pacs.example:104, got {text!r}")
        return match.groups()

    @field_validator("patient_from_name")
    @classmethod
    def _has_group(cls, pattern: re.Pattern[str]) -> re.Pattern[str]:
        if pattern.groups <= len(pattern.groupindex.keys() & set(DETAILS)):
            raise ValueError(rf"put brackets around the patient's id, as in '(\d+)_'; got {pattern.pattern}")
        return pattern

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if not self.allow and self.model_fields_set & {"port", "listen"}:
            raise ValueError("--allow: name the AE titles that may send to this port")
        if not self.allow and not self.inbox:
            raise ValueError("--inbox or --allow: give a folder to watch, the senders to accept, or both")
        if self.inbox and not self.inbox.is_dir():
            raise ValueError(f"--inbox: {self.inbox} is not a folder")
        if self.inbox and self.state.resolve().is_relative_to(self.inbox.resolve()):
            raise ValueError("--state: it lies within the inbox, so its own files would be screened. Move it")
        if self.patient_from_name and not self.inbox:
            raise ValueError("--patient-from-name: it is for the files of --inbox")
        if self.tls_key and not self.tls_certificate:
            raise ValueError("--tls-key: give its --tls-certificate too")
        if self.uses_tls and not (self.allow or self.send_to):
            raise ValueError("--tls-certificate or --tls-ca: TLS is for --allow and --send-to")
        if self.uses_tls and self.allow and not self.tls_certificate:
            raise ValueError("--tls-certificate: it is needed to receive with TLS")
        return self

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls_certificate or self.tls_ca)

    def tls(self, *, receiving: bool) -> ssl.SSLContext | None:
        if not self.uses_tls:
            return None
        try:
            purpose = ssl.Purpose.CLIENT_AUTH if receiving else ssl.Purpose.SERVER_AUTH
            context = ssl.create_default_context(purpose, cafile=self.tls_ca)
            if self.tls_certificate:
                context.load_cert_chain(self.tls_certificate, self.tls_key)
        except OSError as error:
            raise InputError(f"Cannot load --tls-certificate, --tls-key or --tls-ca as PEM files: {error}") from error
        if self.tls_ca:
            context.verify_mode = ssl.CERT_REQUIRED
        return context
