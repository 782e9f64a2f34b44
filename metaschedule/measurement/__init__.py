"""Building, checking and timing candidates."""
