"""`python -m metaschedule`."""

from metaschedule.cli import main

main()
