"""The compiler of tensor programs, from their representation to checked machine code."""
