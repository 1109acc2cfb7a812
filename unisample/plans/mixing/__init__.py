"""The parts that `Mix` is made of. `StreamMix` shares the first two.

source       one source
spec         the sources, their weights and the `until` rule, checked
resolved     how each source is drawn
draw_counts  how many draws each source has had at any point of a run
passes       which samples those draws are
layouts      which draws make each batch
place        where a source stands in its passes
inner_plans  what the sources' own plans mean for the ranks
token_shares whether packed sources keep their shares of tokens
"""
