"""`python -m streamkm`."""

import sys

from streamkm.cli.main import main

sys.exit(main())
