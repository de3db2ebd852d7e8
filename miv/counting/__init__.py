"""From verdicts on single frames to a count of unique polyps."""
