"""The page on which a clinician confirms or corrects the groups."""
