"""FITS cubes that are written one plane at a time, with tables of what differs between the planes."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from pfb_airi.core import Array, Band
from pfb_airi.errors import InputError
from pfb_airi.io.fits import BEAM_CARDS, BLOCK, CHANNEL_TABLE, OWN_AXIS, signed

MOST_MISPLACED = 0.1  # of the spacing: how far a band's middle may be from where the axis puts it
CARD_BYTES = 80


def _middles(bands: Sequence[Band]) -> Array:
    return np.array([(band.lowest + band.highest) / 2 if band.highest else band.frequency for band in bands])


def frequency_axis(bands: Sequence[Band]) -> tuple[float, float]:
    """The frequency of the first plane, and the step to the next."""
    first, last = _middles(bands)[[0, -1]].tolist()
    if len(bands) == 1:
        return first, bands[0].highest - bands[0].lowest or bands[0].bandwidth
    return first, (last - first) / (len(bands) - 1)


def check_cube(bands: Sequence[Band]) -> None:
    """Refuse bands that a linear frequency axis cannot describe."""
    first, step = frequency_axis(bands)
    misplaced = np.abs(_middles(bands) - first - step * np.arange(len(bands)))
    if misplaced.max() > MOST_MISPLACED * abs(step):
        worst = int(misplaced.argmax())
        raise InputError(
            f"--cube needs evenly spaced bands, but band {worst} is {misplaced[worst] / 1e6:.4g} MHz from "
            f"where an even spacing of {step / 1e6:.4g} MHz would put it: select one spectral window, choose "
            "a number of --bands that divides its channels evenly, or leave --cube out"
        )


def _beam_table(major: list[float], minor: list[float], angle: list[float]) -> fits.BinTableHDU:
    """A beam for each plane, laid out as CASA does it."""
    count = len(major)
    columns = [
        fits.Column("BMAJ", "E", "arcsec", array=3600 * np.array(major)),
        fits.Column("BMIN", "E", "arcsec", array=3600 * np.array(minor)),
        fits.Column("BPA", "E", "deg", array=angle),
        fits.Column("CHAN", "J", array=np.arange(count)),
        fits.Column("POL", "J", array=np.zeros(count)),
    ]
    table = fits.BinTableHDU.from_columns(columns, name="BEAMS", ver=1)
    table.header.update(NCHAN=count, NPOL=1)
    return table


class CubeFile:
    """A cube that is being written. Planes may come in any order; those that never do are zero."""

    def __init__(self, path: Path, header: fits.Header, shape: tuple[int, int], planes: int) -> None:
        self._path, self._shape, self._planes = path, shape, planes
        pixels = np.broadcast_to(np.float32(0), (1, planes, *shape))
        self._header = fits.PrimaryHDU(pixels, signed(path, header)).header
        self._header.set("EXTEND", True, after="NAXIS4")
        self._values: dict[str, list[Any]] = {}  # of each card, by plane
        self._comments: dict[str, str] = {}
        # The header is written last, once it is known which cards all the planes share.
        self._start = len(self._header.tostring()) + 2 * BLOCK

    def _offset(self, plane: int) -> int:
        return self._start + 4 * plane * self._shape[0] * self._shape[1]

    def write(self, plane: int, image: Array, cards: dict[str, Any]) -> None:
        """A card is a value, or a value and its comment."""
        assert image.shape == self._shape and 0 <= plane < self._planes
        for key, card in cards.items():
            if isinstance(card, tuple):
                card, self._comments[key] = card
            if key not in self._values:
                self._values[key] = [None] * self._planes
            self._values[key][plane] = card
        with self._path.open("r+b") as file:
            file.seek(self._offset(plane))
            file.write(np.ascontiguousarray(image, ">f4").data)

    def _share_out(self) -> dict[str, list[Any]]:
        """Put the cards on which the planes agree in the header, and return the others."""
        columns, shared = {}, {}
        for key, values in self._values.items():
            known = [value for value in values if value is not None]
            columns[key] = [type(known[0])() if value is None else value for value in values]
            if len(set(known)) == 1 and key not in OWN_AXIS:
                shared[key] = known[0], self._comments.get(key, "")
        if not all(key in shared for key in BEAM_CARDS):
            shared = {key: card for key, card in shared.items() if key not in BEAM_CARDS}
        self._header = signed(self._path, self._header, **shared)
        return {key: values for key, values in columns.items() if key not in shared}

    def finish(self) -> None:
        columns, tables = self._share_out(), []
        for key in columns:
            self._header.remove(key, ignore_missing=True)
        if all(key in columns for key in BEAM_CARDS):
            self._header["CASAMBM"] = True, "each plane has its own beam, in the BEAMS table"
            tables.append(_beam_table(*map(columns.pop, BEAM_CARDS)))
        types = [(key, np.array(values).dtype) for key, values in columns.items()]
        rows = np.array(list(zip(*columns.values(), strict=True)), types)
        tables.append(fits.BinTableHDU(rows, name=CHANNEL_TABLE))
        cards = self._header.tostring(endcard=False, padding=False)
        assert len(cards) < self._start
        with self._path.open("r+b") as file:
            file.write((cards.ljust(self._start - CARD_BYTES) + "END").ljust(self._start).encode("ascii"))
            end = self._offset(self._planes)
            file.seek(end + -end % BLOCK)
            file.write(_as_extensions(tables))


def _as_extensions(tables: list[fits.BinTableHDU]) -> bytes:
    fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(whole := BytesIO())
    return whole.getvalue()[BLOCK:]
