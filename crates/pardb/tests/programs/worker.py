"""A torchrun worker. It prints its command line, or with `--until FILE` waits for that file."""

import os
import sys
import time


def write_line(text: str) -> None:
    """Uses one write, so that the lines of two workers do not mix."""
    os.write(1, f"{text}\n".encode())


def main() -> None:
    rank = os.environ["RANK"]
    if sys.argv[1] != "--until":
        write_line(f"worker {rank} {sys.executable} {sys.orig_argv}")
        return
    write_line(f"ready {rank} {os.getpid()}")
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.02)
    write_line("ok")


main()
