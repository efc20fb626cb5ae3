"""The settings of `reconstruct`, of the scale marker and of simulated videos."""

from dataclasses import dataclass

from phytomer.errors import SettingError
from phytomer.settings.base import Settings, define_setting, parse_box

MARKER_SQUARE_CM = 7.0


@dataclass(frozen=True)
class ReconstructSettings(Settings):
    """The settings of `reconstruct`. A reference length replaces the scale marker."""

    plant_height: float | None = define_setting(
        None,
        "Scale reference: the plant's height in cm, from the soil to its highest point.",
        bounds=(0.1, 2000),
    )
    pot_diameter: float | None = define_setting(
        None,
        "Scale reference: the outer width of the pot's rim in cm.",
        bounds=(0.1, 500),
    )
    marker_size: float = define_setting(
        MARKER_SQUARE_CM,
        "Scale reference: the side of the marker's black squares in cm, as printed.",
        bounds=(0.1, 100),
    )
    colmap: str | None = define_setting(
        None, "The directory of a COLMAP model with known camera poses, which replace SfM."
    )
    box: str | None = define_setting(
        None, "Pass-through filter: use only points in xmin,xmax,ymin,ymax,zmin,zmax (input units)."
    )
    join_clips: bool = define_setting(
        False, "The videos in each directory are clips of one plant, which has not moved."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_box(self.box)
        if self.plant_height is not None and self.pot_diameter is not None:
            raise SettingError("give plant_height or pot_diameter, not both")


@dataclass(frozen=True)
class MarkerSettings(Settings):
    """The settings of `marker`."""

    paper: str = define_setting("a4", "The paper size.", choices=("a4", "letter"))


@dataclass(frozen=True)
class VideoSettings(Settings):
    """The settings of `simulate video`."""

    plant: str = define_setting("rapeseed", "The species.", choices=("rapeseed", "maize"))
    seed: int = define_setting(0, "The random seed.", bounds=(0, 2**32 - 1))
    siliques: int = define_setting(150, "Siliques on a rapeseed plant.", bounds=(1, 2000))
    leaves: int = define_setting(6, "Leaves on a maize plant.", bounds=(2, 20))
    seconds: float = define_setting(30.0, "The duration in seconds.", bounds=(0.1, 300))
    fps: int = define_setting(30, "Frames per second.", bounds=(1, 120))
    size: int = define_setting(
        3840, "Pixels on the frame's long side; 3840 is 4K.", bounds=(320, 4096)
    )
    landscape: bool = define_setting(False, "Use landscape orientation.")
    background: str = define_setting(
        "cloth",
        "Black cloth, a cluttered room, or foliage round a floor of soil.",
        choices=("cloth", "room", "foliage"),
    )
    turntable: bool = define_setting(False, "Rotate the plant in front of a static camera.")
    orbit: float = define_setting(370.0, "The camera's orbit angle in degrees.", bounds=(0, 1080))
    blurred: float = define_setting(0.2, "The fraction of frames with motion blur.", bounds=(0, 1))
    noise: float = define_setting(2.0, "Sensor noise, in grey levels.", bounds=(0, 30))
    neighbors: int = define_setting(0, "Potted plants that stand round the plant.", bounds=(0, 12))
    neighbor_distance: float = define_setting(
        1.0, "The neighbours' distance, relative to that at which they just clear.", bounds=(0.2, 3)
    )
    pot: str = define_setting("clay", "The pots' colour.", choices=("clay", "green"))
    wind: float = define_setting(0.0, "The RMS sway of a plant's top, in cm.", bounds=(0, 10))
    distortion: float = define_setting(
        0.0, "The lens's radial distortion coefficient.", bounds=(-0.3, 0.3)
    )
    rolling_shutter: float = define_setting(
        0.0, "The sensor's readout time in seconds.", bounds=(0, 0.1)
    )
    exposure_drift: float = define_setting(
        0.05, "The RMS relative drift of the exposure.", bounds=(0, 0.3)
    )
    defocus: float = define_setting(
        0.0, "The blur's sigma at infinity, in pixels; the plant is in focus.", bounds=(0, 20)
    )
