import unisample as us


class Adopting:
    """It pickles as Hugging Face's streaming datasets do, so a plain copy shares its attributes."""

    transform = None

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.transform(index) if self.transform else index

    def __getstate__(self):
        return self.__dict__

    def __setstate__(self, state):
        self.__dict__ = state


def test_a_transform_does_not_reach_the_original_through_its_state():
    dataset = Adopting()
    dataset.transform = None
    first, second = us.split_dataset(dataset, (2, 2), 0, [{"transform": str}, {}])
    assert (type(first[0]), type(second[0]), dataset.transform) == (str, int, None)
