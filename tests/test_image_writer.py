"""The names, headers and tables of polarised runs and cubes, read back with astropy."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from conftest import SIZE, header, read
from made_runs import REST, make_store, write_run

from pfb_airi.errors import InputError
from pfb_airi.io.image_writer import check_cube


def written(folder, name, widths=(3.0, 4.0), **products):
    store = make_store(folder / "store", widths, **products)
    planes = np.random.default_rng(0).standard_normal((len(widths), SIZE, SIZE))
    return write_run(folder / name, store, {("model", s): planes for s in store.stokes}, widths), planes


def names(folder):
    return sorted(path.stem for path in folder.glob("*.fits"))


def test_a_cube_has_every_plane_and_its_facts(tmp_path):
    observed = {"rest_frequency": REST, "spectral_frame": "LSRK"}
    prefix, planes = written(tmp_path, "run", (3.0, 0.0, 4.0), stokes="QU", cube=True, observed=observed)
    assert names(tmp_path) == ["run-MFS-Q-model", "run-MFS-U-model", "run-cube-Q-model", "run-cube-U-model"]
    assert np.allclose(read(prefix, "cube-U-model"), planes)
    with fits.open(f"{prefix}-cube-U-model.fits") as file:
        file.verify("exception")
        cards = file[0].header
        assert WCS(cards, fix=False).wcs_pix2world([[0, 0, 2, 0]], 0)[0, 2:] == pytest.approx([1.0002e9, 3])
        assert (cards["RESTFRQ"], cards["SPECSYS"], cards["RUNID"]) == (REST, "LSRK", "run")
        assert file["BEAMS"].data["BMAJ"] == pytest.approx([24, 24, 32]) and "BMAJ" not in cards
        assert file["CHANNELS"].data["IMGWT"] == pytest.approx([1e6, 0, 1e6])


def test_a_rerun_clears_its_own_files_of_another_layout_and_no_others(tmp_path):
    for neighbour in ("run-Q", "run-cube"):
        written(tmp_path, neighbour, (3.0,), stokes="Q")
    assert header(tmp_path / "run-Q", "model")["CRVAL4"] == 2
    fits.writeto(tmp_path / "run-V-model.fits", np.zeros((4, 4)))
    others = names(tmp_path)
    for products, expected in (
        ({"stokes": "IQ"}, [f"run-{band}-{s}-model" for band in ("0000", "0001", "MFS") for s in "IQ"]),
        ({"stokes": "IV", "cube": True}, [f"run-{band}-{s}-model" for band in ("cube", "MFS") for s in "IV"]),
        ({}, [f"run-{band}-model" for band in ("0000", "0001", "MFS")]),
    ):
        for _ in range(2):
            written(tmp_path, "run", **products)
            assert names(tmp_path) == sorted(others + expected)
    for products in ({"stokes": "QU", "widths": (3.0,)}, {"cube": True}):
        with pytest.raises(InputError, match="not an earlier result of this prefix"):
            written(tmp_path, "run", **products)


def test_uneven_bands_cannot_be_a_cube(tmp_path):
    *bands, last = make_store(tmp_path / "store", (3.0,) * 4).bands
    check_cube([*bands, last])
    with pytest.raises(InputError, match="evenly spaced bands, but band 2"):
        check_cube([*bands, replace(last, lowest=last.lowest + 1e6, highest=last.highest + 1e6)])
