"""The making of the data that ships."""
