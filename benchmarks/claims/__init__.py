"""The paper's two claims, tested: pretraining helps, and attention beats pooling."""
