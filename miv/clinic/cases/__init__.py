"""A result: the folder in which examinations, their groups, reviews and findings last."""
