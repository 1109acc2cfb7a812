"""Mixing sources of unknown length.

mix            `StreamMix`
sampler        one rank's epochs and saved state
mistakes       what is refused or warned of, before and after a loop
state          how far a rank has come, and its saved form
loop           one loop's tasks for its workers
agreement      whether all workers and ranks read a source in the same order
findings       what workers send to be compared
probe          a trial reading, where ranks can't compare theirs
worker_stream  the batches that one worker of one rank makes
blend          all sources as one stream of samples
reader         one source, pass after pass, and finding a place in it again
recent         the items that a reader may have to give again
stream         a source's data, and how a pass over it is begun
kinds          what a source can be
habits         what a source does to itself as it is read
reading        one reading of one pass
ending         telling a source's end from its errors
generators     the global generators, as a pass's own
trace          a digest of the order of a pass
libraries      what is known of Hugging Face's streams and of WebDataset
shard          what a callable source is asked for
"""
