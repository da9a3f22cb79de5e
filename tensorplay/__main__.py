"""`python -m tensorplay`."""

import sys

from tensorplay.cli.main import main

sys.exit(main())
