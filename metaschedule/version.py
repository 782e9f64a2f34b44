"""What is stored with every measurement: the package's version, and that of its compiler."""

__version__ = "0.3.0"

# A time belongs to a trace and to the compiler that lowered it. Raise this number when a trace
# leads to other code: until then `tests/golden` fails, and refuses to be written again.
LOWERING = 3
