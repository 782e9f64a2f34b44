"""The workloads, spaces and timing of the data that ships."""
