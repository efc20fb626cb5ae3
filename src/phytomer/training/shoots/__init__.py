"""Training the networks of `segment`."""
