"""Mixing sources of unknown length.

reader         one source, pass after pass
blend          all sources as one stream of samples
worker_stream  the batches that one worker of one rank makes of that stream
loop           one loop's tasks for its workers
state          how far a rank has come, and its saved form
sampler        one rank's epochs and saved state
mix            `StreamMix`
"""
