import os

# Here and not in conftest.py, so that the tools see no profile from the developer's cache either.
os.environ.setdefault("POOLGPU_PROFILE", "none")
