"""The columns of the table of points: fitted components as an astronomer quotes them."""

from dataclasses import replace

import numpy as np

from pfb_airi.core import ARCSEC, Array
from pfb_airi.io.ecsv import Column
from pfb_airi.io.points import SHAPE_COLUMNS, Series, term_columns
from pfb_airi.operators.drawing import in_image
from pfb_airi.products import places
from pfb_airi.products.fitted_model import FittedModel
from pfb_airi.products.series_model import series_matrix
from pfb_airi.sky import Components

EXACT = "%s"


def _spectrum_columns(components: Components, errors: Components, matrix: Array) -> dict[str, Column]:
    matrix = np.vstack([matrix, np.zeros(matrix.shape[1])])  # a flat spectrum has a slope too, which is zero
    terms = components.flux @ matrix.T
    flux, slope = terms.T[:2]
    measured = errors.flux[:, 1:2].any(axis=1) & (flux > 0)
    alpha = -slope / np.where(measured, flux, np.nan)
    # The errors of the basis's terms are independent, and those of the flux and the slope are not.
    alpha_error = np.linalg.norm(errors.flux * (matrix[1] + alpha[:, None] * matrix[0]), axis=1) / np.abs(
        flux
    )
    columns = {
        "flux": Column(flux, "total flux density at the reference frequency", "Jy", EXACT),
        "flux_error": Column(np.linalg.norm(errors.flux * matrix[0], axis=1), "its standard error", "Jy"),
        "alpha": Column(alpha, "S ~ nu^-alpha at the reference frequency; NaN if it was not measured"),
        "alpha_error": Column(alpha_error, "its standard error"),
    }
    for power, name in list(enumerate(term_columns(len(matrix) - 1)))[1:]:
        columns[name] = Column(terms[:, power], f"factor on ln(nu / reference)^{power}", "Jy", EXACT)
    return columns


def model_columns(model: FittedModel, series: Series) -> dict[str, Column]:
    components, errors, geometry = model.components, model.errors, model.geometry
    if not len(components):
        components = errors = Components.none(len(model.basis))
    (x, y), (x_error, y_error) = components.position.T.astype(float), errors.position.T.astype(float)
    position, frame = np.stack([x, y], axis=1), geometry.centre.frame
    ra, dec = np.degrees(places.sky_positions(position, geometry, frame))
    ra_error, dec_error = np.degrees(places.position_errors(position, errors.position, geometry))
    major, minor, angle = places.shapes(covariance := components.covariance.astype(float), geometry, frame).T
    return {
        "x": Column(x, "column, counted from 0", "pix", EXACT),
        "y": Column(y, "row, counted from 0", "pix", EXACT),
        "x_error": Column(x_error, "standard error of x", "pix"),
        "y_error": Column(y_error, "standard error of y", "pix"),
        "ra": Column(ra, "right ascension, in the image's frame", "deg", EXACT),
        "dec": Column(dec, "declination", "deg", EXACT),
        "ra_error": Column(ra_error, "standard error towards the east, as an angle on the sky", "deg"),
        "dec_error": Column(dec_error, "standard error towards the north", "deg"),
        **_spectrum_columns(components, errors, series_matrix(model.basis, series.reference)[: series.terms]),
        "major": Column(major / ARCSEC, "FWHM of the source itself; 0 for a point", "arcsec"),
        "minor": Column(minor / ARCSEC, "FWHM across the major axis", "arcsec"),
        "angle": Column(np.degrees(angle), "of the major axis, from the image's north through east", "deg"),
        "outside": Column(~in_image(components, geometry.shape), "it is in no model image", form=EXACT),
        "artefact": Column(
            (np.arange(len(x)) >= len(x) - model.artefacts).astype(int),
            "1 if it fits calibration errors round a bright source, and is not a source",
            form=EXACT,
        ),
        **{
            name: Column(values, "the Gaussian's second moment", "pix2", EXACT)
            for name, values in zip(SHAPE_COLUMNS, covariance.T, strict=True)
        },
    }


def table_columns(parts: list[dict[str, Column]], series: list[Series]) -> dict[str, Column]:
    """The `model_columns` of all a run's models as one table: brightest first, and artefacts last."""
    counts = [len(part["x"].values) for part in parts]
    columns = {}
    for name, column in max(parts, key=len).items():  # a model with fewer terms has zeros for the others
        values = [part[name].values if name in part else np.zeros_like(part["x"].values) for part in parts]
        columns[name] = replace(column, values=np.concatenate(values))
    if len(series) > 1:
        bands, frequencies = np.repeat([(item.band, item.reference) for item in series], counts, axis=0).T
        columns["band"] = Column(bands.astype(int), "the band that it was fitted in", form=EXACT)
        columns["frequency"] = Column(frequencies, "the reference frequency of this row", "Hz", EXACT)
    order = np.lexsort((-columns["flux"].values, columns["artefact"].values))
    return {name: replace(column, values=column.values[order]) for name, column in columns.items()}
