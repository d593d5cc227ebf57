import sys
from concurrent.futures import ThreadPoolExecutor

from denband.features.memo import Memo


def test_what_is_too_large_is_worked_out_but_not_kept():
    memo = Memo(str, lambda key, _: key, 10)
    assert (memo[4], memo[11]) == ("4", "11")
    assert list(memo) == [4]


def test_threads_get_right_answers_and_stay_within_the_bound():
    memo = Memo(str, lambda *_: 1, 50)

    def largest_size(start):
        sizes = set()
        for key in range(start, start + 20_000):
            assert memo[key] == str(key)
            sizes.add(len(memo))
        return max(sizes)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert max(threads.map(largest_size, range(0, 40_000, 10_000))) <= 50
    finally:
        sys.setswitchinterval(interval)


def test_keys_that_come_once_are_seldom_kept_and_those_that_come_again_soon_are():
    memo = Memo(str, lambda *_: 1, 1_000)

    def values(keys):
        return memo.each(keys, lambda missing: map(str, missing))

    assert values(range(310)) == list(map(str, range(310)))
    assert len(memo) == 10
    for _ in range(100):
        assert values([1_000, 0, 1_001]) == ["1000", "0", "1001"]
    assert {1_000, 1_001} <= set(memo)
