"""`pfb-airi wsclean`, against WSClean itself and as a Stimela step."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from casacore import tables
from conftest import command, flux_near, header, needs_wsclean, observe, read, write_ms, wsclean
from test_stimela import NATIVE, stimela

import pfb_airi
from pfb_airi.errors import InputError

CLEANING = "-niter 10000 -mgain 0.8 -auto-mask 3 -auto-threshold 1 -multiscale -padding 1.2"


def images(folder, prefix):
    return {path.name.removeprefix(prefix) for path in folder.glob(f"{prefix}-*.fits")}


@needs_wsclean
@pytest.mark.parametrize(
    ("options", "within"),
    [
        ("-size 64 48 -scale 0.0022", 1e-4),
        (
            "-size 64 64 -scale 8asec -weight briggs -0.5 -interval 3 11 -channel-range 1 3 -field 0 -spws 0",
            1e-4,
        ),
        ("-size 64 64 -scale 8asec -weight natural -channels-out 2 -pol iq -intervals-out 3", 0.01),
        # WSClean cuts and tapers whole uv cells, and we each sample, so these agree only if cells are small.
        ("-size 1024 1024 -scale 8asec -weight natural -minuv-l 800 -maxuv-l 5000", 5e-3),
        ("-size 1024 1024 -scale 8asec -weight natural -taper-gaussian 60", 5e-3),
    ],
)
def test_the_same_words_make_the_same_dirty_images(tmp_path, options, within):
    ms = write_ms(tmp_path / "a.ms", observe(noise=0.01))
    wsclean(*options.split(), "-name", tmp_path / "theirs", ms)
    pfb_airi.wsclean(*options.split(), "-j", 1, "-name", tmp_path / "ours", ms)
    assert (names := images(tmp_path, "theirs")) and names <= images(tmp_path, "ours")
    for name in names:
        ours, theirs = (read(tmp_path / prefix, name[1:-5]) for prefix in ("ours", "theirs"))
        np.testing.assert_allclose(ours, theirs, atol=within)


def test_a_deconvolution_leaves_its_model_in_the_set_unless_told_not_to(tmp_path, caplog):
    window, prefix = observe(noise=0.01), tmp_path / "out" / "a"
    words = [*f"-size 64 64 -scale 8asec -j 1 -beam-shape 40 30 20 {CLEANING} -name".split(), prefix]
    ms = write_ms(tmp_path / "a.ms", window)
    with caplog.at_level("INFO"):
        pfb_airi.wsclean(*words, "-no-update-model-required", ms)
    assert caplog.text.count("-auto-mask -auto-threshold -multiscale -padding") == 1
    assert flux_near(read(prefix, "model"), 40, 22) == pytest.approx(1, abs=0.01)
    assert header(prefix, "image")["BMIN"] == pytest.approx(30 / 3600)
    assert all(path.suffix in (".fits", ".json", ".ecsv", ".txt") for path in prefix.parent.iterdir())
    pfb_airi.wsclean(*words, "-niter", 0, ms)  # which must leave the model for the steps below
    assert np.array_equal(read(prefix, "image"), read(prefix, "dirty"))
    for more in (["-continue"], ["-predict", "-model-column", "OTHER"]):
        column = more[-1] if more[1:] else "MODEL_DATA"
        with tables.table(str(ms), ack=False) as table:
            assert column not in table.colnames()
        pfb_airi.wsclean(*words, *more, ms)
        with tables.table(str(ms), ack=False) as table:
            assert np.std(table.getcol(column) - window["DATA"]) < 0.015


def test_what_cannot_be_honoured_is_refused_together(tmp_path, clean_ms):
    words = "-size 64 64 -scale 8asec -pol xx -taper-tukey 100 -niter 5 -facet-regions a.reg -even-timesteps"
    result = command("wsclean", *words.split(), clean_ms, cwd=tmp_path)
    assert result.returncode == 2 and not list(tmp_path.iterdir())
    assert "-taper-tukey, -facet-regions, -even-timesteps, -pol xx" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-size 64 -scale 8asec", "-size needs 2"),
        ("-niter many", "-niter many: expected a number"),
        ("-interval 5 5", "one more than the last"),
        ("-intervals-out 17", "only 16 integrations"),
    ],
)
def test_mistakes_are_named(tmp_path, clean_ms, words, message):
    with pytest.raises(InputError, match=message):
        pfb_airi.wsclean(*words.split(), "-name", tmp_path / "a", clean_ms)


def test_a_pipelines_steps_need_only_the_cabs_name_changed(tmp_path, clean_ms):
    ms = shutil.copytree(clean_ms, tmp_path / "a.ms")
    common = {"ms": [str(ms)], "size": 64, "threads": 1, "pol": "I", "field": [0], "temp-dir": "scratch"}
    cleaning = {"niter": 100000, "mgain": 0.85, "auto-mask": 4, "local-rms": True, "padding": 1.3}
    first = {"prefix": "a", "scale": 0.0022, "weight": "briggs -0.5", "minuv-l": 100, "abs-mem": 8}
    second = {"prefix": "b", "scale": "8asec", "nchan": 2, "join-channels": True, "fit-spectral-pol": 2}
    second |= {"save-source-list": True, "no-update-model-required": True, "weight": ["briggs", 0.0]}
    echo = {"command": "echo", "policies": {"positional": True}, "inputs": {"name": {"dtype": "File"}}}
    steps = {
        "first": {"cab": "pfb-airi.wsclean", "params": common | cleaning | first},
        "one": {"cab": "echo", "params": {"name": "=previous.restored"}},
        "second": {"cab": "pfb-airi.wsclean", "params": common | cleaning | second},
        "two": {"cab": "echo", "params": {"name": "=previous.restored.mfs"}},
        "three": {"cab": "echo", "params": {"name": "=steps.second.source-list"}},
    }
    recipe = {"_include": ["(pfb_airi.cabs)pfb-airi.yml"], "cabs": {"echo": echo}, "test": {"steps": steps}}
    (tmp_path / "recipe.yml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    text = stimela(tmp_path, "run", *NATIVE, "recipe.yml")
    assert all(f"echo {name}" in text for name in ("a-image.fits", "b-MFS-image.fits", "b-sources.txt"))
    options = json.loads(Path(tmp_path, "a-summary.json").read_text())["options"]
    assert options["weight"] == ["briggs", -0.5] and options["min_uv"] == [100, True]
    assert header(tmp_path / "a", "image")["CDELT2"] == pytest.approx(0.0022)
    assert read(tmp_path / "b", "MFS-image").max() == pytest.approx(1, abs=0.03)
