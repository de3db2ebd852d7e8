"""Seeded synthetic capsule frames, so that the tool can be tried without data."""
