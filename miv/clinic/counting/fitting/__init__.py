"""Fitting and scoring the counting rule on simulated recordings."""
