"""Plans: immutable descriptions of what to draw, one a file.

Beside them stand `plan`, their base classes; `chunk`, the form in which they give many batches;
`fingerprint`, what a saved state holds of one; `blocks`, a shuffle that several take; `mixing`, the
parts of `Mix`; and `foreign` with `links`, which make a plan of someone else's sampler.
"""
