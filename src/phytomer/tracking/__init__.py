"""Leaf tracking over the dates of a subject, and growth traits."""
