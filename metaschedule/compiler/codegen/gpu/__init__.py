"""From a plan to the functions that a GPU runs, and to the host code that launches them."""
