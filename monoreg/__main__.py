"""`python -m monoreg`, which is also how `torchrun -m monoreg` starts the program."""

from monoreg.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
