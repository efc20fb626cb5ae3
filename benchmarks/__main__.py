"""`python run.py benchmark [SECTION...]` prints the tables of the docs."""

import sys
from importlib import import_module

from benchmarks.common import DATA_DIRECTORY

SECTIONS = ("accuracy", "paper", "traits", "siliques", "branches", "plots", "reconstruction")
SECTIONS += ("speed", "scaling", "formats", "leaf_order", "tracking", "calibration", "hard_inputs")
SECTIONS += ("field_footage", "unseen_sources", "editing", "app")
SECTIONS += ("rendered_videos", "footage_speed", "known_failures")

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"unknown section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
if not DATA_DIRECTORY.is_dir():
    sys.exit(f"the real plants are not in {DATA_DIRECTORY}; docs/benchmarks.md names their sources")
for name in sys.argv[1:] or SECTIONS:
    import_module(f"benchmarks.{name}").main()
