import sys

from jaxpl.cli import main

sys.exit(main())
