"""From a plan to LLVM text and object code."""
