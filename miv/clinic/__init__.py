"""From one examination's boxes to its signed finding."""
