"""Writing a run's images under their names and with their headers, as single planes or as cubes."""

from pathlib import Path
from typing import Any, Self

from astropy.io.fits import Header

from pfb_airi.core import Array
from pfb_airi.io.atomic import Stage
from pfb_airi.io.cubes import CubeFile, check_cube, frequency_axis
from pfb_airi.io.fits import OWN_AXIS, write_plane
from pfb_airi.io.images import band_cards, band_header, names_of, run_header
from pfb_airi.io.names import ENDING_CARD
from pfb_airi.io.stores import GridStore

__all__ = ["ImageWriter", "check_cube"]


class ImageWriter:
    """Use it in a `with` block, inside that of `stage`: cubes are whole only once the block ends."""

    def __init__(self, stage: Stage, prefix: Path, store: GridStore) -> None:
        self._stage, self._store, self.names = stage, store, names_of(prefix, store)
        self._cubes: dict[Path, CubeFile] = {}
        if store.cube:
            check_cube(store.bands)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            for cube in self._cubes.values():
                cube.finish()

    def _ending_card(self, path: Path) -> dict[str, Any]:
        if len(self.names.stokes) == 1 and not self.names.cube:
            return {}
        return {ENDING_CARD: path.name.removeprefix(f"{self.names.prefix.name}-")}

    def write(self, kind: str, band: int, image: Array, stokes: str | None = "I", **cards: Any) -> None:
        """Write [y, x] of a band or of `MFS`. `stokes` is None for a kind that all parameters share.

        A card is a value, or a value and its comment.
        """
        path, store = self.names.path(kind, band, stokes), self._store
        if not self.names.in_cube(kind, band):
            self.write_file(path, image, band_header(store, band, stokes), **cards)
            return
        if path not in self._cubes:
            header = run_header(store, *frequency_axis(store.bands), stokes)
            header.update(self._ending_card(path))
            self._cubes[path] = CubeFile(self._stage(path), header, store.geometry.shape, len(store.bands))
        facts = store.bands[band]
        own = dict(zip(OWN_AXIS, (facts.frequency, facts.bandwidth), strict=True))
        self._cubes[path].write(band, image, own | band_cards(store, band) | cards)

    def write_file(self, path: Path, image: Array, header: Header, **cards: Any) -> None:
        """Write an image of this prefix that has a header of its own."""
        write_plane(self._stage(path), image, header, **cards | self._ending_card(path))
