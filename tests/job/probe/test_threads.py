"""What is read of the job's threads, beside them, keeps none of their variables alive."""

import sys
import threading
import weakref

from cudamedic._job.probe import threads


class Batch:
    pass


def test_a_stack_names_each_line_from_the_innermost():
    def inner():
        return threads.main_stack(), sys._getframe().f_lineno

    stack, line = inner()
    assert [code.co_name for code, _ in stack[:3]] == ["stack_of", "main_stack", "inner"]
    assert threads.users_line(stack) == (__file__, line)
    assert threads.stack_of(-1) == []


def test_a_variable_dies_with_its_call_while_another_thread_reads_the_stack():
    def step():
        batch = Batch()
        for _ in range(300):
            pass
        return weakref.ref(batch)

    def read():
        while len(seen) < 300:
            seen.extend(stack for stack in threads.stacks(but_this=True) if stack and stack[0][0] is step.__code__)

    seen, kept, reader, interval = [], 0, threading.Thread(target=read), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        reader.start()
        while reader.is_alive():
            kept += step()() is not None
    finally:
        sys.setswitchinterval(interval)
    assert (kept, len(seen) >= 300) == (0, True)
