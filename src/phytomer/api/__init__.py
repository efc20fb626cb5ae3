"""The public functions and their results. Each takes one input and writes no files."""
