"""Lasting gain errors round a dominant source are fitted, and kept apart from the sky."""

import numpy as np
import pytest
from conftest import read
from fields import BOTH, Source, nearest, observed, points

DOMINANT, FAINT = Source(40.37, 22.55, 100.0), Source(14.2, 47.6, 0.3)


def with_lasting_errors(window, size=0.003):
    """One complex gain for each antenna, through the whole observation."""
    first, second = window["ANTENNA1"], window["ANTENNA2"]
    gains = 1 + size * np.random.default_rng(1).standard_normal((second.max() + 1, 2)) @ [1, 1j]
    window["DATA"] *= (gains[first] * gains[second].conj())[:, None, None]
    return window


@BOTH
def test_the_distortion_is_fitted_and_marked(imager, algorithm):
    prefix = imager.image(with_lasting_errors(observed([DOMINANT, FAINT], antennas=27)), algorithm=algorithm)
    table = points(prefix)
    sources, artefacts = table[table["artefact"] == 0], table[table["artefact"] == 1]
    assert len(artefacts) == imager.summary["bands"][0]["artefact_components"] > 0
    assert not table["artefact"][: len(sources)].any()
    assert np.hypot(artefacts["x"] - DOMINANT.x, artefacts["y"] - DOMINANT.y).max() < 8
    assert nearest(sources, DOMINANT)["flux"] == pytest.approx(DOMINANT.flux, rel=0.01)
    assert nearest(sources, FAINT)["flux"] == pytest.approx(FAINT.flux, rel=0.1)
    assert read(prefix, "diffuse").min() >= 0


def test_well_calibrated_data_have_no_artefacts(imager):
    assert not points(imager.image(observed([DOMINANT, FAINT], antennas=27)))["artefact"].any()
