"""How fast the product is, against baselines."""
