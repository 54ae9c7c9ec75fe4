from darknet_py.liveness import lifetimes, releases

USES = ["a", "ab", "c", "bcc", "d"]


def test_a_tensor_lives_from_its_first_use_to_its_last():
    assert lifetimes(USES) == {"a": (0, 1), "b": (1, 3), "c": (2, 3), "d": (4, 4)}


def test_each_tensor_is_released_once_unless_it_is_kept():
    assert releases(USES, kept="d") == [[], ["a"], [], ["b", "c"], []]
