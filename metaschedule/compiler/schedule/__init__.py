"""Schedules and traces: how to compute it."""
