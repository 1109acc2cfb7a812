"""`python -m unisample`."""

import sys

from unisample.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
