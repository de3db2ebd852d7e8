"""What survives kills, full disks and other faults."""
