"""Simulate an observation, image it with uSARA and AIRI, and draw them: python examples/demo.py FOLDER"""

import logging
import sys
from pathlib import Path

import pfb_airi
from pfb_airi.io.fits import read_cube
from pfb_airi.products.plots import Stretch, comparison
from pfb_airi.simulation.scores import scores


def main(folder: Path) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pfb_airi").setLevel(logging.INFO)
    sky = pfb_airi.simulate(ms=folder / "sky.ms", size=256, seed=12)
    truth = read_cube(folder / "sky-truth.fits")[0]
    stretch, models = Stretch(0, truth.max(), truth.max() / 3000), {}
    for name in ("uSARA", "AIRI"):
        algorithm = name.lower()
        pfb_airi.image(
            ms=folder / "sky.ms",
            prefix=folder / algorithm,
            algorithm=algorithm,
            size=sky["size"],
            scale=sky["scale"],
        )
        model = read_cube(folder / f"{algorithm}-model.fits")[0]
        models["{}: SNR {snr:.1f}, logSNR {log_snr:.1f} dB".format(name, **scores(truth, model))] = (
            model,
            stretch,
        )
    dirty = read_cube(folder / "airi-dirty.fits")[0]
    panels = {
        "Dirty": (dirty, Stretch(dirty.min(), dirty.max(), dirty.max() / 30)),
        **models,
        "True": (truth, stretch),
    }
    comparison(panels, 4).savefig(folder / "demo.png")
    print(f"wrote {folder / 'demo.png'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
