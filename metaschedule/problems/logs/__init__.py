"""Read the files of other tuners as records."""
