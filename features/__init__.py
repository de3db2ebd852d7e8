"""Pixels to embeddings: encoders, preprocessing, augmentation and contrastive training."""
