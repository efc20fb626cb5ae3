"""Metrics that compare predictions with ground-truth labels or manual counts."""
