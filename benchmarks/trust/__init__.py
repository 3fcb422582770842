"""Fields, quotes and decisions."""
