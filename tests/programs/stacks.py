"""Works in known places, and then sleeps where it has written down its own stack as Python sees it."""

import gc
import os
import threading
import time
import traceback


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(number * number for number in range(2000))


def größe_λ(_):
    spin(0.3)
    return 0


class Model:
    def step(self):
        sorted([1], key=größe_λ)


def in_thread():
    spin(0.3)


def in_child():
    spin(0.3)
    os._exit(0)


def tidy():
    cycles = [[] for _ in range(300_000)]
    end = time.thread_time() + 0.3
    while cycles and time.thread_time() < end:
        gc.collect()


def rest():
    with open("expected", "w") as file:
        for frame in reversed(traceback.extract_stack()[:-1]):
            print(f"(stacks.py:{frame.lineno})", file=file)

    with open("line", "w") as file:
        print(traceback.extract_stack()[-1].lineno + 1, file=file)
    time.sleep(0.4)
    os._exit(0)


def main():
    Model().step()
    if os.fork() == 0:
        in_child()
    os.wait()
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    tidy()
    rest()


main()
