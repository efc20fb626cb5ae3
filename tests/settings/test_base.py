import pytest

from phytomer import CloudError, SettingError
from phytomer.settings.base import CM_PER_UNIT, ScanSettings
from phytomer.settings.shoots import SegmentSettings


def test_choices_are_normalized_to_lower_case():
    settings = SegmentSettings(units="MM", crop="Sorghum", method="PUBLISHED")
    assert settings == SegmentSettings(units="mm", crop="sorghum", method="published")
    with pytest.raises(SettingError, match="units is 'km'; choose from mm"):
        SegmentSettings(units="km")


@pytest.mark.parametrize("units", CM_PER_UNIT)
def test_cloud_units_apply_if_the_setting_is_absent_or_equal(units):
    assert ScanSettings().with_cloud_units(units).units == units
    assert ScanSettings(units=units).with_cloud_units(units).units == units
    assert ScanSettings(units=units).with_cloud_units(None).units == units


def test_only_contradictory_units_raise():
    assert ScanSettings(units="ft").with_cloud_units("us-ft").units == "us-ft"
    with pytest.raises(CloudError, match="units is m, but the cloud's header says ft"):
        ScanSettings(units="m").with_cloud_units("ft")
