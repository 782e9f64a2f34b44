from fakes import *  # noqa: F403
