"""Embeddings to answers: splits, exemplars, heads, training, metrics, grouping and pages."""
