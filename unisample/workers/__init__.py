"""The one pool of workers, processes or threads, that every backend's loader runs on.

Start with `pool`, which deals tasks out and gives their results in order.

    backlog     which worker gets each task, and how far they run ahead
    job         what a worker is given: its work, its options and a framework's hooks
    threads     workers that are threads
    processes   workers that are processes, from both sides
    transport   a result's way back from a process, with large arrays in shared memory
    channel     the socket under that; `shared_memory` makes the segments
    signals     taking away the signal handlers that frameworks install
    imports     hearing of a framework that a worker imports late
"""
