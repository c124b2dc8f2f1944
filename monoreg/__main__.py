"""`python -m monoreg`, which is also how `torchrun -m monoreg` starts the program."""

from monoreg.cli.main import main

raise SystemExit(main())
