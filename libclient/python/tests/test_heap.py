"""What the heap behind small arrays holds, and how its threads wait."""

import signal

import numpy as np
from support import MIB, finish, held, start_python

import pinmem


def test_small_arrays_do_not_keep_the_slices_of_larger_ones():
    kept = []
    for size in range(5, 32, 4):
        large = pinmem.empty(size * MIB, np.uint8)
        kept.append(pinmem.empty(64 << 10, np.uint8))
        del large
    assert held() == 2 * MIB


def test_ctrl_c_interrupts_an_allocation_behind_other_threads(daemon):
    child = start_python("""
        import contextlib, os, signal, threading, time, pinmem

        heap = pinmem._session.current().heap
        heap.reserve()
        print(flush=True)
        input()

        def await_requests(count):
            while heap.stats()["daemon_calls"] < count:
                time.sleep(0.002)

        def interrupt():
            await_requests(5)
            os.kill(os.getpid(), signal.SIGINT)

        def on_signal(*_):
            print("interrupted", all(thread.is_alive() for thread in threads), flush=True)
            raise KeyboardInterrupt

        signal.signal(signal.SIGINT, on_signal)
        threads = [threading.Thread(target=pinmem.empty, args=(10,)) for _ in range(4)]
        for thread in [*threads, threading.Thread(target=interrupt)]:
            thread.start()
        await_requests(4)
        with contextlib.suppress(KeyboardInterrupt):
            pinmem.empty(10)
            print("allocated")
    """)
    child.stdout.readline()
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        print(file=child.stdin, flush=True)
        assert child.stdout.readline() == "interrupted True\n"
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert finish(child) == ""
