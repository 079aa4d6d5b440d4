"""Changes its stacks, its code objects and its threads as fast as it can, so that reads from outside are torn."""

import threading
import time


def dive(depth):
    return depth if depth == 0 else sum(map(dive, [depth - 1])) if depth % 3 else dive(depth - 1)


def make(number):
    scope = {"dive": dive}
    exec(compile(f"def made(): return dive({number % 200})", "made.py", "exec"), scope)  # noqa: S102
    return scope["made"]()


def churn():
    for number in range(200):
        make(number)


while time.process_time() < 2:
    thread = threading.Thread(target=churn)
    thread.start()
    churn()
    thread.join()
print("whole")
