"""Where a run stands, in a form that a checkpoint can hold."""

from dataclasses import dataclass, field

from torch import Tensor

from pfb_airi.interfaces import Saved
from pfb_airi.sky import Components, Sky
from pfb_airi.solver.noise_model import NoiseModel
from pfb_airi.solver.stopping import Stopping
from pfb_airi.solver.trust import Trust


@dataclass
class State:
    """All that decides how a run goes on, besides the state of its prior and of its data term."""

    sky: Sky[Tensor]
    previous: Tensor  # the planes an iteration ago, which give the momentum
    checked_sky: Sky[Tensor]  # at the last major cycle
    residual: Tensor  # the exact one of `checked_sky`
    noise: NoiseModel
    stopping: Stopping
    first_rms: float  # of the residual that the run started from
    trust: Trust = field(default_factory=Trust)
    iteration: int = 0
    checked_at: int = 0  # the iteration of the last major cycle
    restarted_at: int = 0  # the iteration at which momentum last started from nothing
    refined_at: float = 0.0  # the noise level at which the refiners last ran
    waited: bool = False  # whether the last round left the noise level as it was
    accelerated: bool = True
    notes: dict[str, float] = field(default_factory=dict)  # see `Fit`
    history: list[dict[str, float]] = field(default_factory=list)  # one entry for each round

    @property
    def planes(self) -> Tensor:
        return self.sky.planes

    @planes.setter
    def planes(self, planes: Tensor) -> None:
        self.sky = Sky(planes, self.sky.components)

    def saved(self) -> Saved:
        parts = {name: vars(getattr(self, name)) for name in ("noise", "stopping", "trust")}
        for name in ("sky", "checked_sky"):
            sky = getattr(self, name)
            parts[name] = {"planes": sky.planes, "components": vars(sky.components)}
        return vars(self) | parts

    @staticmethod
    def restored(saved: Saved) -> State:
        kinds = {"noise": NoiseModel, "stopping": Stopping, "trust": Trust}
        parts = {name: kind(**saved[name]) for name, kind in kinds.items()}
        for name in ("sky", "checked_sky"):
            parts[name] = Sky(saved[name]["planes"], Components(**saved[name]["components"]))
        return State(**saved | parts)
