"""Call a function in several processes at the same moment, and write down what each returns."""

import json
import multiprocessing
import sys

import django
from django.db import connections
from django.utils.module_loading import import_string


def call(function, arguments, barrier, output):
    barrier.wait()
    result = function(*arguments)
    with open(output, "ab", buffering=0) as file:
        file.write(json.dumps(result).encode() + b"\n")


def main(path, arguments, copies, output):
    django.setup()
    function = import_string(path)
    connections.close_all()
    context = multiprocessing.get_context("fork")  # one start-up, however many copies
    barrier = context.Barrier(copies)
    processes = [context.Process(target=call, args=(function, arguments, barrier, output)) for _ in range(copies)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return any(process.exitcode for process in processes)


if __name__ == "__main__":
    sys.exit(main(*json.loads(sys.argv[1])))
