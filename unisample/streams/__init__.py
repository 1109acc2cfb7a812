"""Mixing sources of unknown length. Each file imports only from those below it.

In the training process:
    mix                `StreamMix`
    sampler            one rank's epochs, and saving and loading its place
    loop               one loop: the workers' tasks, and the place after each batch
    guard              what is refused or warned of before and after a loop
    comparison         whether all workers and ranks read a source in the same order

In each worker:
    worker             the samples that form a worker's batches
    deal               which part each of a rank's turns reads; the training process asks it
    setup              a mix's arguments
    mixer              all sources as one stream of samples
    reader             one source, pass after pass, and finding a place in it again
    stream             a source's data, and how a pass over it begins
    packed             `PackedStream`
    libraries          what is known of Hugging Face's streams and of WebDataset
    shard              what a callable source is asked for, and `shard.split`
    passes             one way through one pass

Shared by both:
    state              places in a source, a mix and an epoch, and their saved form
    trace              a digest of the order of a pass, and what workers report of it
    pass_generators    the global random generators, as a pass's own
    ending             telling a source's end from its errors
"""
