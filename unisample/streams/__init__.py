"""Mixing sources of unknown length.

reader    one source, pass after pass
blend     all sources as one stream of samples
lane      the batches that one worker of one rank makes of that stream
loop      one loop's requests to its lanes
position  how far a loop has come, and its saved form
sampler   one rank's lanes, epochs and saved state
mix       `StreamMix`
"""
