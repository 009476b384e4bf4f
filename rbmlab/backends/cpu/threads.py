"""How threads share an update.

Memory that one core writes and another reads is slow, and very slow between a processor's dies.
So a wide hidden layer is cut in two halves, each of which keeps its weights to half of the
threads. Within a half, or in a layer that is not cut, threads share the rows.
"""

from typing import NamedTuple

from rbmlab.backends.cpu.intrinsics import call, kernel
from rbmlab.backends.cpu.records import Call, Net, Side


class Thread(NamedTuple):
    """One of `total` threads, of which `local_total` work on the same hidden units."""

    id: int
    total: int
    barrier: int
    local_id: int
    local_total: int
    first_part: int
    stop_part: int
    """The parts of the hidden layer that it works on."""


@kernel
def place_of(args: Call) -> tuple[int, int]:
    """This thread's number, and how many there are."""
    return (call(args.thread_number), call(args.thread_count)) if args.barrier else (0, 1)


@kernel
def models_of(args: Call) -> tuple[int, int]:
    """Of a stack, each thread takes whole models, and works alone on them."""
    number, total = place_of(args)
    return share(0, args.models, number, total) if args.models > 1 else (0, 1)


@kernel
def thread_for(args: Call, parts: int) -> Thread:
    if args.models > 1:
        return Thread(0, 1, 0, 0, 1, 0, parts)
    (number, total), barrier = place_of(args), args.barrier
    if parts == 1 or total % 2:
        return Thread(number, total, barrier, number, total, 0, parts)
    half = total // 2
    return Thread(number, total, barrier, number % half, half, number // half, number // half + 1)


@kernel
def local_hidden(net: Net, thread: Thread) -> Side:
    """The hidden units that the thread works on."""
    is_whole = thread.local_total == thread.total
    return net.hidden if is_whole else net.parts[thread.first_part].hidden


@kernel
def share(first: int, count: int, number: int, total: int) -> tuple[int, int]:
    """The start and the stop of one of `total` equal shares of a range."""
    return first + count * number // total, first + count * (number + 1) // total


@kernel
def wait(thread: Thread) -> None:
    if thread.barrier:
        call(thread.barrier)


@kernel
def wait_for_other_half(thread: Thread) -> None:
    """Where only threads with different hidden units need each other's results."""
    if thread.local_total != thread.total:
        call(thread.barrier)
