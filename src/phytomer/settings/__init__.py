"""Every setting, with its description, bounds and default. The CLI options derive from these.

These modules import nothing heavy, so that `phytomer --help` starts fast.
"""
