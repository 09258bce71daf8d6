import sys

from lockstep._cli.main import main

sys.exit(main())
