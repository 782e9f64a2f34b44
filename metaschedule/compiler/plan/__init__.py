"""The resolved loop nest that cost models and code generation both read."""
