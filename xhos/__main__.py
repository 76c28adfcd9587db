"""``python -m xhos``."""

import sys

from xhos.cli import main

if __name__ == "__main__":
    sys.exit(main())
