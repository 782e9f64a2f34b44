"""The layers of a model as tensor expressions, which every importer builds on.

Functions take tensors and plain Python values. Axes are not negative: `Context.axis` makes them so.
Images are (batch, channel, spatial...), and a condition is held as uint8. A function raises
`Unsupported` for what it cannot compute, and notes its requirements on sizes in the context.
"""
