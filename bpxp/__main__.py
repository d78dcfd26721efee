"""``python -m bpxp`` is the ``bpxp`` command."""

from bpxp.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
