"""Parses one DICOM file, and turns whatever is wrong with it into a message that names it."""

import io
import logging
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian

from cds.core.limits import TooLarge
from cds.dosimetry.plan_files import PlanFile
from cds.dosimetry.polygons import Numbers
from cds.dosimetry.treatment_plan import PlanPatient

# pydicom's remarks quote the values that they are about, which may name a patient.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").disabled = True

_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM_TAGS = b"\xfe\xff\x00\xe0", b"\xff\xfe\xe0\x00"
_BYTES_PER_ITEM = 750  # Once it is reserved twice over, as every byte is.
_DAMAGE = (
    InvalidDicomError, BytesLengthException, struct.error, ArithmeticError, AttributeError,
    EOFError, LookupError, OSError, RuntimeError, StopIteration, TypeError, ValueError,
)  # fmt: skip


class DicomFile(NamedTuple):
    """A file of which only the start has been read."""

    file: PlanFile
    modality: str
    patient: PlanPatient
    summation: str
    """For a dose, what it is the dose of, such as `PLAN` or `BEAM`."""

    def dataset(self) -> Dataset:
        content = self.file.whole()
        self.file.reserve(_BYTES_PER_ITEM * sum(map(content.count, _ITEM_TAGS)))
        with reading(self.file):
            with io.BytesIO(content) as stream:
                dataset = pydicom.dcmread(stream, force=True)
            dataset.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian)
            # pydicom takes a value that the end of the file cuts short for a whole one.
            for raw in dataset.values():
                is_sized = isinstance(raw, RawDataElement) and raw.length != _UNDEFINED_LENGTH
                if is_sized and len(raw.value or b"") < raw.length:  # type: ignore[union-attr]
                    raise EOFError
        return dataset


@contextmanager
def reading(file: PlanFile) -> Iterator[None]:
    """pydicom parses a value when it is first used, so every use belongs in this block."""
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            yield
    except TooLarge as error:
        raise file.error(str(error)) from error
    except _DAMAGE as error:
        raise file.error("the DICOM file is damaged or cut short") from error


def identify(file: PlanFile, head: bytes) -> DicomFile:
    with reading(file):
        stream = io.BytesIO(head)
        read_preamble(stream, force=True)
        meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
            # pydicom would inflate it with no limit on its size.
            raise file.error("deflated DICOM is not read. Export it uncompressed, or gzip that")
        start = _read_up_to("PatientBirthDate", stream)
        if not start:
            raise EOFError
        modality = text_of(start, "Modality").upper()
        if modality == "RTDOSE":
            start = _read_up_to("DoseSummationType", stream)
        patient = (text_of(start, key) for key in ("PatientID", "PatientName", "PatientBirthDate"))
        summation = text_of(start, "DoseSummationType").upper()
        return DicomFile(file, modality, PlanPatient(*patient), summation)


def _read_up_to(keyword: str, stream: io.BytesIO) -> Dataset:
    stream.seek(0)
    last = Tag(keyword)
    return read_partial(stream, lambda tag, *_: tag > last, force=True)


def text_of(dataset: Dataset, keyword: str) -> str:
    return str(dataset.get(keyword) or "").strip()


def numbers_of(dataset: Dataset, keyword: str) -> Numbers:
    """Reads decimals from their bytes, since pydicom would make an object of each one."""
    value = getattr(dataset.get_item(keyword), "value", None)
    if isinstance(value, bytes):
        value = value.strip(b" \0").split(b"\\") if value.strip(b" \0") else None
    numbers = np.array([] if value is None else value, np.float64).ravel()
    if not np.isfinite(numbers).all():
        raise ValueError(keyword)
    return numbers
