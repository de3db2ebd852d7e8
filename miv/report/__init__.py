"""report.html: a study, told to a reader who did not run it."""
