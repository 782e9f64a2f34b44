"""Expressions and workloads: what to compute."""
