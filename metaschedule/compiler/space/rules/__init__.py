"""The built-in rules. They use public names only, and none knows an operator by name."""
