"""Recording what a loader gives, and comparing two recordings."""
