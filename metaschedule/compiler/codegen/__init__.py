"""From a plan to LLVM text, and from there to object code."""
