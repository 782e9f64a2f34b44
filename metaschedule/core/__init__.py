"""What every part shares: spaces, candidates, records, plug-ins and errors."""
