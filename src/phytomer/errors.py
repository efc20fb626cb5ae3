"""The exceptions that phytomer raises. Each message names the cause in one line."""


class PhytomerError(Exception):
    """The base class of all of phytomer's exceptions."""


class ReadError(PhytomerError):
    """A file is missing, corrupt or in an unsupported format."""


class WriteError(PhytomerError):
    """An output file could not be written."""


class CloudError(PhytomerError, ValueError):
    """The points, their units or their labels are invalid for the requested operation."""


class SettingError(PhytomerError, ValueError):
    """A setting is unknown or out of range."""
