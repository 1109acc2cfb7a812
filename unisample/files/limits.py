"""How much a file may hold, so that none can take long to refuse."""

MAX_BYTES = 2**20
MAX_DEPTH = 64
MAX_VALUES = 100_000
# For a text file with a value for each sample.
MAX_COLUMN_BYTES = 2**28

TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH}"
TOO_MANY = f"the file passes the limit of {MAX_VALUES:,} values"
