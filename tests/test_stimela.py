"""The cabs and recipes, run by Stimela itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from astropy.table import Table
from conftest import ROOT, command, cosines, needs_wsclean, observe, read, write_ms
from test_lines import with_lines
from test_mosaics import mosaic
from test_polarisation import polarised

import pfb_airi
from pfb_airi.generate import generated_files

NATIVE = ["--native"]


def stimela(folder, *words):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "OPENBLAS_NUM_THREADS": "1",
        "COLUMNS": "200",
    }
    result = subprocess.run(
        ["stimela", "-B", *map(str, words)],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-2000:]
    return result.stdout


def summary(prefix):
    return json.loads(Path(f"{prefix}-summary.json").read_text())


def test_generated_files_are_up_to_date():
    assert [name for name, text in generated_files().items() if (ROOT / name).read_text() != text] == [], (
        "run make generate"
    )


def test_documentation(tmp_path):
    text = stimela(tmp_path, "doc", "--all", "pfb_airi.cabs::pfb-airi.yml", "pfb-airi.image")
    assert "restored.mfs" in text and "2.2arcsec" in text


@pytest.mark.parametrize("algorithm", ["airi", pytest.param("usara", marks=pytest.mark.slow)])
def test_image_recipe_equals_the_command(tmp_path, clean_ms, algorithm):
    stimela(
        tmp_path,
        "run",
        *NATIVE,
        "pfb_airi.recipes::image.yml",
        f"ms={clean_ms}",
        "prefix=out/a",
        "size=64",
        "scale=8arcsec",
        f"algorithm={algorithm}",
        "threads=1",
    )
    pfb_airi.image(
        ms=clean_ms, prefix=tmp_path / "b", size=64, scale="8arcsec", algorithm=algorithm, threads=1
    )
    np.testing.assert_allclose(read(tmp_path / "out/a", "image"), read(tmp_path / "b", "image"), atol=1e-6)


def test_options_and_outputs_pass_through_the_cabs(tmp_path, clean_ms):
    second = write_ms(tmp_path / "second set.ms", observe(seed=1))
    given = {
        "ms": [str(clean_ms), str(second)],
        "prefix": "a",
        "size": [48, 64],
        "scale": "8asec",
        "nchan": 2,
        "robust": -0.5,
        "tolerance": 0,
    }
    given |= {
        "measure-noise": False,
        "circular-beam": True,
        "scans": [1, 2],
        "field": 0,
        "max-iterations": 10,
        "selfcal": "phase",
        "solution-interval": "2min",
    }
    echo = {
        "command": "echo",
        "policies": {"positional": True, "repeat": "list"},
        "inputs": {"mfs": {"dtype": "File"}, "bands": {"dtype": "List[File]"}, "count": {"dtype": "int"}},
    }
    echo["inputs"] |= {"gains": {"dtype": "File"}, "verdict": {"dtype": "str"}}
    later = {
        "mfs": "=steps.first.restored.mfs",
        "bands": "=steps.first.model.per-band",
        "count": "=steps.first.summary.iterations",
        "gains": "=steps.first.gains",
        "verdict": "=steps.first.summary.verdict",
    }
    steps = {"first": {"cab": "pfb-airi.image", "params": given}, "later": {"cab": "echo", "params": later}}
    recipe = {"_include": ["(pfb_airi.cabs)pfb-airi.yml"], "cabs": {"echo": echo}, "test": {"steps": steps}}
    (tmp_path / "recipe.yml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    assert "a-MFS-image.fits a-0000-model.fits a-0001-model.fits 10 a-gains.nc good" in stimela(
        tmp_path, "run", *NATIVE, "recipe.yml"
    )
    through_cab = summary(tmp_path / "a")["options"]
    words = "--prefix a --size 48x64 --scale 8asec --bands 2 --robust -0.5 --tolerance 0 --measure-noise false --circular-beam --scans 1,2 --field 0 --max-iterations 10 --selfcal phase --solution-interval 2min"
    assert command("image", "--ms", clean_ms, "--ms", second, *words.split(), cwd=tmp_path).returncode == 0
    assert through_cab == summary(tmp_path / "a")["options"]
    assert (through_cab["measure_noise"], through_cab["tolerance"], through_cab["taper"]) == (False, 0, None)


@needs_wsclean
@pytest.mark.slow
def test_compare_recipe(tmp_path):
    ms = write_ms(tmp_path / "a.ms", observe())
    stimela(
        tmp_path,
        "run",
        *NATIVE,
        "pfb_airi.recipes::compare.yml",
        f"ms={ms}",
        "prefix=out/a",
        "size=64",
        "scale=8asec",
    )
    assert [
        read(tmp_path / f"out/a-{name}", "image").max() for name in ("airi", "usara", "wsclean")
    ] == pytest.approx([1, 1, 1], abs=0.04)
    assert "a-wsclean" in (tmp_path / "out/a-report.html").read_text()


@pytest.mark.parametrize(
    ("recipe", "made", "kind"),
    [
        ("polarisation", "P-image", "Electric vectors"),
        ("cube", "moment1", "Spectrum"),
        ("mosaic", "image-pb", "Sensitivity"),
    ],
)
@pytest.mark.slow
def test_polarisation_cube_and_mosaic_recipes(imager, recipe, made, kind):
    data = {
        "polarisation": polarised(times=8),
        "cube": with_lines((), np.zeros(7), -0.3 * (np.arange(7) == 3)),
    }
    ms, folder = imager.ms(data[recipe]) if recipe in data else mosaic(imager, times=9), imager.folder
    (folder / "a.reg").write_text("circle(40,22,9)\n")
    words = [f"ms={ms}", "prefix=out/a", "size=64", "scale=8asec", "threads=1", "regions=a.reg"]
    stimela(
        folder,
        "run",
        *NATIVE,
        f"pfb_airi.recipes::{recipe}.yml",
        *words,
        *["rest-frequency=1GHz"] * (recipe == "cube"),
    )
    assert np.isfinite(read(folder / "out/a", made)).any() and len(Table.read(folder / "out/a-flux.ecsv"))
    assert kind in (folder / "out/a-report.html").read_text()


@pytest.mark.slow
def test_askap_recipe(tmp_path):
    window = observe(
        cosines([(40, 22, 0.5)], cell=np.radians(2.2 / 3600)), channels=8, start=8e8, step=3.6e7, extent=3000
    )
    window["DATA"] *= ((window.frequency / 8e8) ** -0.8)[:, None]
    (tmp_path / "a.reg").write_text("image\ncircle(41,23,6)\n")
    stimela(
        tmp_path,
        "run",
        *NATIVE,
        "pfb_airi.recipes::askap.yml",
        f"ms={write_ms(tmp_path / 'a.ms', window)}",
        "prefix=a",
        "size=64",
        "regions=a.reg",
    )
    assert read(tmp_path / "a-shelf", "alpha")[22, 40] == pytest.approx(0.8, abs=0.1)
    assert Table.read(tmp_path / "a-shelf-flux.ecsv")["flux"][0] == pytest.approx(1, rel=0.03)
    assert read(tmp_path / "a-shelf", "0007-uncertainty").any()


@pytest.mark.slow
@pytest.mark.skipif("CASA_PYTHON" not in os.environ, reason="set CASA_PYTHON: see docs/stimela.md")
def test_selfcal_recipe(tmp_path):
    made = pfb_airi.simulate(
        ms=tmp_path / "a.ms",
        kind="points",
        size=128,
        integrations=40,
        layout="disc",
        phase_error="10deg",
        noise=2e-5,
        seed=2,
    )
    cabs = {
        f"casa.{task}": {"flavour": {"interpreter_binary": os.environ["CASA_PYTHON"]}}
        for task in ("gaincal", "applycal")
    }
    (tmp_path / "casa.yml").write_text(yaml.safe_dump({"cabs": cabs}))
    stimela(
        tmp_path,
        "run",
        *NATIVE,
        "pfb_airi.recipes::selfcal.yml",
        "casa.yml",
        "ms=a.ms",
        "prefix=a",
        "size=128",
        f"scale={made['scale']}",
    )
    before, after = (summary(tmp_path / f"a-{stage}")["residual_rms"] for stage in ("before", "after"))
    print(f"the residual fell {before / after:.1f} times")
    assert before > 5 * after
