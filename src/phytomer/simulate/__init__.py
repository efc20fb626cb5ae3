"""Seeded procedural plants with ground-truth labels and traits, and simulated scan artefacts."""
