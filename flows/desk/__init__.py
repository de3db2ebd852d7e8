"""`miv review`: the local server of the review page, and the page as a single file."""
