"""What tuning itself costs."""
