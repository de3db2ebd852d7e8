"""Removing patients from a workspace, and keeping them out of it."""
