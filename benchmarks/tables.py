"""Markdown tables, printed a row at a time as the figures come in."""

import resource
import sys


def peak_megabytes():
    """Of this process."""
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024)
        // 10**6
    )


def print_row(*cells, header=False):
    print(
        "|",
        " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )
    if header:
        print("|" + " --- |" * len(cells))
