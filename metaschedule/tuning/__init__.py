"""The tuning loop and its plug-in interfaces."""
