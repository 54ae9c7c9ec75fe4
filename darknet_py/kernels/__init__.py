"""The C extension."""

MAX_THREADS = 256
WHY_MISSING = "the C extension was not built; install a C compiler and reinstall"


def available() -> bool:
    return False
