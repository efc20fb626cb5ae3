"""Runs over many inputs: tasks, the scheduler, the result cache, corrections and tables."""
