"""The settings of `split`."""

from dataclasses import dataclass

from phytomer.settings.base import ScanSettings, define_setting


@dataclass(frozen=True)
class SplitSettings(ScanSettings):
    """The settings of `split`. Its length thresholds are estimated from the cloud."""

    up: str | None = define_setting(
        None,
        "The vertical: x, y, z, -x, -y, -z or a vector such as 0,1,0. Default: the ground's "
        "normal, or the stems' direction where there is no ground.",
    )
