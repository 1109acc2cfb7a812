"""Plans: immutable descriptions of what to draw, one a file."""
