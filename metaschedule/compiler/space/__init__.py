"""Design spaces: the schedules that a search may choose from."""
