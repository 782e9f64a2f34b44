"""TVM MetaSchedule as a problem. Only workers import `schedules` and `kernels`, which load TVM."""
