"""A dataset that several test modules use."""


class Made:
    """Sample i is `make(i)`."""

    def __init__(self, size, make):
        self.size, self.make = size, make

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.make(index)
