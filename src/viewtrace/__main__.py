"""`python -m viewtrace` is the `viewtrace` command."""

from viewtrace.cli import main

main()
