"""A plan, a rank and a cursor: ranks and the last step, epochs, and saved state."""
