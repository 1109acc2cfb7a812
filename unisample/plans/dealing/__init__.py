"""The parts of `Distinct`: dealing samples to batches in which no two share a value."""
