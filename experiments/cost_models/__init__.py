"""How well cost models rank."""
