import pickle
import threading
import traceback

import pytest

from unisample.errors import WorkerError, add_note
from unisample.loading.pickled_error import PickledError


class TwoArguments(Exception):
    def __init__(self, path, line):
        super().__init__(f"{path}:{line}")
        self.line = line


class Prefixed(Exception):
    def __init__(self, what):
        super().__init__(f"bad {what}")


def carried(error):
    try:
        raise error
    except BaseException as caught:
        failure = pickle.loads(pickle.dumps(PickledError(caught)))
    with pytest.raises(BaseException) as info:  # noqa: PT011
        raise failure.error()
    return info.value


@pytest.mark.parametrize(
    "error",
    [
        KeyError("label"),
        FileNotFoundError(2, "No such file", "a.png"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        TwoArguments("a.csv", 3),
        Prefixed("label"),
        SystemExit(3),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_arrives_as_itself(error):
    arrived = carried(error)
    assert (type(arrived), str(arrived), vars(arrived)) == (type(error), str(error), vars(error))
    assert "raise error" in str(arrived.__cause__)


def test_a_note_is_printed():
    error = ValueError("bad")
    add_note(error, "While loading sample 7.")
    assert "While loading sample 7." in "".join(traceback.format_exception(carried(error)))


def test_an_attribute_that_cannot_be_pickled_does_not_lose_the_exception():
    error = TwoArguments("a.csv", 3)
    error.lock = threading.Lock()
    arrived = carried(error)
    assert (type(arrived), arrived.line) == (TwoArguments, 3)


def test_a_local_class_arrives_as_a_worker_error_with_its_traceback():
    class Local(Exception):
        pass

    arrived = carried(Local("only here"))
    assert isinstance(arrived, WorkerError)
    assert "Local: only here" in str(arrived)
