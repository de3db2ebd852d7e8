"""Counting one examination: from boxes to detections to groups. docs/grouping.md has the model."""
