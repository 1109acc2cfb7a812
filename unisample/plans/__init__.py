"""Plans: immutable descriptions of what to draw, one a file.

Beside them stand `plan`, their base classes; `chunk`, the form in which they give many batches;
`fingerprint`, what a saved state holds of one; `blocks`, a shuffle that several take; and `mixing`,
the parts of `Mix`.
"""
