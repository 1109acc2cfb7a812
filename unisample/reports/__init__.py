"""What a run of a plan will do, worked out without running it."""
