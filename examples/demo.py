"""Simulate an observation, image it with uSARA and AIRI, and draw them: python examples/demo.py FOLDER"""

import logging
import sys
from pathlib import Path

import numpy as np

import pfb_airi
from pfb_airi.io.fits import Plane, read_cube
from pfb_airi.products.beams import restore
from pfb_airi.products.plots import ColourScale, comparison


def main(folder: Path) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pfb_airi").setLevel(logging.INFO)
    sky = pfb_airi.simulate(ms=folder / "sky.ms", size=256, seed=12)
    images = {}
    for name in ("uSARA", "AIRI"):
        algorithm = name.lower()
        pfb_airi.image(
            ms=folder / "sky.ms",
            prefix=folder / algorithm,
            algorithm=algorithm,
            size=sky["size"],
            scale=sky["scale"],
        )
        images[name] = Plane.open(folder / f"{algorithm}-image.fits")
    # Sources lie between pixels, so the sky can be compared with an image only at a beam.
    truth = restore(read_cube(folder / "sky-truth.fits")[0], images["AIRI"].beam, images["AIRI"].cell)
    scale, dirty = ColourScale(0, truth.max(), truth.max() / 1000), read_cube(folder / "airi-dirty.fits")[0]
    panels = {"Dirty": (dirty, ColourScale(dirty.min(), dirty.max(), dirty.max() / 30))}
    for name, plane in images.items():
        image = plane.read()
        panels[f"{name}: rms error {1e6 * np.sqrt(np.mean((image - truth) ** 2)):.0f} µJy/beam"] = (
            image,
            scale,
        )
    panels["True"] = truth, scale
    comparison(panels, 4).savefig(folder / "demo.png")
    print(f"wrote {folder / 'demo.png'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
