"""Log output of the command's process and of its workers."""

import logging
import sys


def log_to_stderr(level: int) -> None:
    """Print records of at least `level`. On a terminal, each overwrites the progress bar."""
    handler, logger = logging.StreamHandler(), logging.getLogger("phytomer")
    if sys.stderr.isatty():
        handler.setFormatter(logging.Formatter("\r%(message)-79s"))
    logger.addHandler(handler)
    logger.setLevel(level)
