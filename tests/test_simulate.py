"""`simulate`, its skies and its antenna files."""

import numpy as np
import pytest
from astropy.io import fits
from casacore import tables
from conftest import ARCSEC, direct_sum, read

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.io.antennas import read_antennas
from pfb_airi.simulation.skies import KINDS, exponentiate, procedural_sky

ANTENNAS = "5109243.2 2006797.8 -3239112.7 13.5 A\n5109556.5 2006813.1 -3238682.1 13.5 B\n5108943.9 2007472.4 -3239127.3 13.5 C\n"


def test_simulation_is_the_direct_sum_of_its_sky(tmp_path):
    sky = np.zeros((40, 50))
    sky[9, 33] = 2
    fits.writeto(tmp_path / "sky.fits", sky)
    (tmp_path / "array.txt").write_text(ANTENNAS)
    for _ in range(2):  # it may replace its own set
        pfb_airi.simulate(
            ms=tmp_path / "a.ms",
            sky=tmp_path / "sky.fits",
            antennas=tmp_path / "array.txt",
            scale="10asec",
            noise=0,
            channels=2,
        )
    with tables.table(str(tmp_path / "a.ms"), ack=False) as table:
        uvw, data = table.getcol("UVW"), table.getcol("DATA")
    assert np.linalg.norm(uvw[0]) == pytest.approx(np.linalg.norm([313.3, 15.3, 430.6]))
    np.testing.assert_allclose(
        data[..., 1], direct_sum(uvw, [1e9, 1.004e9], [(-80 * ARCSEC, -110 * ARCSEC, 2)]), atol=1e-4
    )
    assert np.array_equal(read(tmp_path / "a", "truth"), sky)


def test_simulated_noise_is_what_was_asked_for(imager):
    made = pfb_airi.simulate(ms=imager.folder / "a.ms", peak=0, noise=0.01, layout="disc", integrations=20)
    assert imager.dirty(
        imager.folder / "a.ms", size=made["size"], scale=made["scale"]
    ).std() == pytest.approx(0.01, rel=0.05)


def test_antenna_files_as_people_save_them(tmp_path):
    (tmp_path / "a.txt").write_text(ANTENNAS)
    (tmp_path / "b.csv").write_bytes(
        ("\ufeffX,Y,Z,dish,name\r\n\r\n" + ANTENNAS.replace(" ", ",").replace("\n", "\r\n")).encode()
    )
    assert np.array_equal(
        read_antennas(tmp_path / "a.txt").positions, read_antennas(tmp_path / "b.csv").positions
    )
    (tmp_path / "c.txt").write_text(ANTENNAS.replace(".", ","))
    with pytest.raises(InputError, match="line 1"):
        read_antennas(tmp_path / "c.txt")


@pytest.mark.parametrize("kind", KINDS)
def test_procedural_skies_are_seeded_and_positive(kind):
    first, again, other = (
        procedural_sky(np.random.default_rng(seed), 80, 2.0, 1e-3, kind) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first.min() >= 0 and first.max() == pytest.approx(2)


def test_exponentiation():
    assert exponentiate(np.array([0, 0.5, 1]), 100) == pytest.approx([0, 0.09, 0.99])
