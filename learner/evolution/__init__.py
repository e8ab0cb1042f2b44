"""What evolution strategies and hill climbing share."""
