"""What the adapter has to know of each trainer. None of them is imported."""
