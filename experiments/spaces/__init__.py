"""What the design spaces and their rules are worth."""
