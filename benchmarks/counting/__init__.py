"""How well polyps are counted, and how many questions a review takes."""
