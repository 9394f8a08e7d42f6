import sys

from stepfuse.cli import main

sys.exit(main())
