"""Classes for one trainer each. A module here imports its trainer."""
