"""Training data, targets and losses for the networks of `count`."""
