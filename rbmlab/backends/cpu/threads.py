"""How threads share an update.

Memory that one core writes and another reads is slow, and very slow between a processor's dies.
So a wide hidden layer is cut in two halves, each of which keeps its weights to half of the
threads. Within a half, or in a layer that is not cut, threads share the rows.
"""

from typing import NamedTuple

from rbmlab.backends.cpu.intrinsics import call, kernel
from rbmlab.backends.cpu.records import Net, Side


class Team(NamedTuple):
    """One thread's place among all, and among the `mates` that work on the same hidden units."""

    thread: int
    threads: int
    barrier: int
    mate: int
    mates: int
    first_part: int
    stop_part: int
    """The parts of the hidden layer that it works on."""


@kernel
def team_for(net: Net, thread: int, threads: int, barrier: int) -> Team:
    if net.part_count == 1 or threads % 2:
        return Team(thread, threads, barrier, thread, threads, 0, net.part_count)
    mates = threads // 2
    return Team(
        thread, threads, barrier, thread % mates, mates, thread // mates, thread // mates + 1
    )


@kernel
def own_side(net: Net, team: Team) -> Side:
    """The hidden units that it works on."""
    return net.hidden if team.mates == team.threads else net.parts[team.first_part].hidden


@kernel
def share(first: int, count: int, number: int, of: int) -> tuple[int, int]:
    return first + count * number // of, first + count * (number + 1) // of


@kernel
def wait(team: Team) -> None:
    if team.barrier:
        call(team.barrier)


@kernel
def wait_for_other_half(team: Team) -> None:
    """Where only threads with different hidden units need each other's results."""
    if team.mates != team.threads:
        call(team.barrier)
