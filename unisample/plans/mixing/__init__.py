"""The parts that `Mix` is made of. `StreamMix` shares the first two.

source        one source
spec          the sources' weights, their schedule and the `until` rule, checked
passes        how each source is drawn, and which samples its draws are
layouts       which draws make each batch
course        the layout and the passes together, from the mix's origin on
token_shares  whether packed sources keep their shares of the tokens
"""
