"""Ranks that each wait for the other, or of which one crashes. With no MPI, it only crashes."""

import ctypes
import os
import sys


class Säule:
    def crash(self, _: object) -> int:
        return len(
            ctypes.string_at(8)  # @crash
        )


def exchange() -> None:
    from mpi4py import MPI  # type: ignore

    world = MPI.COMM_WORLD
    os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
    if sys.argv[1] == "mismatch":
        data = bytearray(8)
        world.Barrier() if world.rank else world.Bcast(data, root=1)  # @collective
    if sys.argv[1] == "missing" and world.rank:
        world.Barrier()  # @barrier
    world.Recv(bytearray(8), source=1 - world.rank)  # @receive


def main() -> None:
    if sys.argv[1] != "crash":
        exchange()
    sorted([1], key=Säule().crash)  # @sort


main()  # @main
