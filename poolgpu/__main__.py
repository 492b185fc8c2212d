"""`python -m poolgpu`."""

import sys

from poolgpu._cli import main as _main

if __name__ == "__main__":
    sys.exit(_main.main())
