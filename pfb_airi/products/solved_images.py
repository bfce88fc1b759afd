"""Reading a solver's images back, after checking that they belong to a grid store."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io import images
from pfb_airi.io.fits import BEAM_UNIT, MODEL_UNIT, Plane, read_cube
from pfb_airi.io.stores import GridStore

# Of a model: true if it leaves the continuum out, false if it is continuum and line; absent without a line.
CONTINUUM_CARD = "CONTSUB"


@dataclass(frozen=True)
class Solved:
    plane: Plane
    notes: dict[str, Any]  # cards for the images that are made from it
    unchanged: bool  # whether it still has the header that we wrote

    def read(self) -> Array:
        # Such a file is read directly, since astropy.wcs is slow to import.
        return read_cube(self.plane.path)[0] if self.unchanged else self.plane.read()


@dataclass(frozen=True)
class SolvedImages:
    prefix: Path
    store: GridStore
    _cubes: dict[Path, Solved] = field(default_factory=dict)

    def _checked(self, path: Path, kind: str, band: int, stokes: str) -> Solved:
        if not path.exists():
            raise InputError(f"{path} is missing: run airi or usara with this prefix first")
        store, unit = self.store, BEAM_UNIT if kind == "residual" else MODEL_UNIT
        plane, header = Plane.open(path, stokes), images.band_header(store, band, stokes)
        if not (unchanged := plane.is_written_as(header, store.geometry.shape, unit)):
            plane.require_grid(store.geometry)
            if plane.per_beam != (unit == BEAM_UNIT):
                raise InputError(f"{path} has BUNIT {plane.header['BUNIT']!r}, but a {kind} is in {unit}")
        if plane.header.get("GRIDID", store.fingerprint) != store.fingerprint:
            raise InputError(
                f"{path} was made from other data or settings than {store.path}: run the solver again"
            )
        cards = plane.notes().cards
        return Solved(
            plane, {key: (value, text) for key, value, text in cards if key not in header}, unchanged
        )

    def open(self, kind: str, band: int, stokes: str) -> Solved:
        names = images.names_of(self.prefix, self.store)
        path = names.path(kind, band, stokes)
        if not names.in_cube(kind, band):
            return self._checked(path, kind, band, stokes)
        if path not in self._cubes:
            self._cubes[path] = self._checked(path, kind, band, stokes)
        cube = self._cubes[path]
        if (count := len(cube.plane.channels)) != names.bands:
            raise InputError(f"{path} has {count} channels, but {self.store.path} has {names.bands} bands")
        return Solved(cube.plane.channels[band], cube.notes, False)
