"""Each earlier format to the next, one way. Nothing else knows an earlier format."""
