"""What the experiments share: timing in turns, tuning from nothing, and writing to the manual."""
