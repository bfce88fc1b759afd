"""Our package and our files, outside the checkout. CASA and PyBDSF have environments of their own."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS
from casacore import tables
from conftest import ROOT, SOURCES, cosines, direct_sum, header, observe, read

import pfb_airi


def run_python(interpreter, script, folder):
    result = subprocess.run(
        [interpreter, "-c", script], cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_images(tmp_path, clean_ms, source):
    tracked = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    ).splitlines()
    for name in filter(lambda name: (ROOT / name).exists(), tracked):
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run(
            [*pip, "wheel", "--no-deps", "--no-build-isolation", "./source"], cwd=tmp_path, check=True
        )
        package = next(tmp_path.glob("*.whl"))
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
            subprocess.run(["git", *words], cwd=tmp_path / "source", check=True)
        package = f"git+file://{tmp_path}/source"
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site", package],
        check=True,
    )
    # -S leaves out the hook of an editable install, so nothing can come from the checkout.
    environment = os.environ | {
        "PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{sysconfig.get_path('purelib')}"
    }
    words = ["image", "--ms", clean_ms, "--prefix", "a", "--size", "64", "--scale", "8asec"]
    subprocess.run(
        [sys.executable, "-S", tmp_path / "site/bin/pfb-airi", *words],
        cwd=tmp_path,
        env=environment,
        check=True,
    )
    assert read(tmp_path / "a", "image").max() == pytest.approx(1, abs=0.04)
    assert all(
        (tmp_path / "site/pfb_airi" / name).exists()
        for name in ("cabs/pfb-airi.yml", "recipes/image.yml", "workers/report.html")
    )


@pytest.mark.slow
@pytest.mark.skipif("CASA_PYTHON" not in os.environ, reason="set CASA_PYTHON: see docs/stimela.md")
def test_casa_measures_the_flux(imager):
    prefix = imager.image(observe())
    script = f"""
from casatasks import importfits, imstat
fluxes = []
for kind, measure in (("image", "flux"), ("model", "sum")):  # CASA has no flux for Jy/pixel
    importfits("{prefix}-" + kind + ".fits", kind)
    fluxes.append(float(imstat(kind, box="30,12,50,32")[measure][0]))
print(fluxes)
"""
    assert run_python(os.environ["CASA_PYTHON"], script, imager.folder) == pytest.approx([1, 1], rel=0.02)


@pytest.mark.slow
@pytest.mark.skipif("BDSF_PYTHON" not in os.environ, reason="set BDSF_PYTHON: see docs/stimela.md")
def test_pybdsf_finds_the_sources(imager):
    prefix = imager.image(observe(noise=0.3), size=256)
    script = f"""
import bdsf, json
found = bdsf.process_image("{prefix}-image.fits", quiet=True, ncores=1).sources
print(json.dumps(sorted(([s.total_flux, *s.posn_sky_centroid] for s in found), reverse=True)))
"""
    wcs = WCS(header(prefix, "image"), fix=False).celestial
    for (flux, ra, dec), (x, y, true) in zip(
        run_python(os.environ["BDSF_PYTHON"], script, imager.folder), SOURCES, strict=True
    ):
        assert flux == pytest.approx(true, rel=0.05)
        assert SkyCoord(ra, dec, unit="deg").separation(wcs.pixel_to_world(x + 96, y + 96)).arcsec < 1


@pytest.mark.slow
@pytest.mark.skipif("CRYSTALBALL" not in os.environ, reason="set CRYSTALBALL: see docs/stimela.md")
def test_crystalball_predicts_the_sky_from_the_source_list(imager):
    """A point with a steep spectrum, a slanting Gaussian, faint emission and a source outside the image."""
    y, x = np.mgrid[-9:10, -9:10].reshape(2, -1) / 3
    gaussian = np.exp(-(((x + y) / 1.1) ** 2) - ((x - y) / 0.5) ** 2)
    extended = [*zip(20.3 + x, 44.6 + y, gaussian / gaussian.sum(), strict=True)]
    extended += [(45 + 2 * dx, 48 + 2 * dy, 2e-4) for dx, dy in zip(x, y, strict=True)]
    window = observe(cosines([*extended, (85.3, 20.6, 0.7)]), noise=0, channels=8, step=4e7, antennas=16)
    point = direct_sum(window["UVW"], window.frequency, cosines([(40.4, 22.7, 1)]))
    window["DATA"] += (point * (window.frequency / 1e9) ** -1.5)[..., None]
    sky = window["DATA"].copy()
    window["DATA"] += 0.01 * np.random.default_rng(0).standard_normal((*sky.shape, 2)) @ [1, 1j]
    prefix = imager.image(ms := imager.ms(window), bands=4)
    pfb_airi.degrid(ms=ms, prefix=prefix)
    listed = f"{prefix}-sources.txt"
    assert "GAUSSIAN" in Path(listed).read_text()
    subprocess.run([os.environ["CRYSTALBALL"], ms, "-sm", listed, "-o", "LISTED", "-j", "1"], check=True)
    with tables.table(str(ms), ack=False) as table:
        theirs, ours = table.getcol("LISTED"), table.getcol("MODEL_DATA")
    assert np.std(theirs - ours) < 5e-4 and np.std(theirs - sky) < 3e-3
