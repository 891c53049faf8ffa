import sys

from fastdisc.cli import main

sys.exit(main())
