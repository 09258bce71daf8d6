import pytest

from lockstep import LockstepError
from lockstep._suite.store import Store


def records(path):
    store = Store(path)
    store.close()
    return store.records


def test_a_file_that_is_cut_anywhere_keeps_its_whole_records_and_takes_more(tmp_path):
    path = tmp_path / "store"
    store, ends = Store(path), {}
    for key in "ab":
        store.add(key, {"text": f"{key}\n\udcff"})
        ends[key] = path.stat().st_size
    store.close()
    whole = path.read_bytes()
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        store = Store(path)
        store.add("c", 3)
        store.close()
        assert records(path) == {**{k: {"text": f"{k}\n\udcff"} for k in ends if ends[k] <= length}, "c": 3}
    path.write_bytes(whole.replace(b'"a\\n', b'"A\\n'))
    assert list(records(path)) == ["b"]


def test_two_runs_share_a_store_and_the_last_removes_it(tmp_path):
    path = tmp_path / "store"
    one, other = Store(path), Store(path)
    for n in range(6):
        (one, other)[n % 2].add(str(n), n)
    one.remove()
    one.close()
    assert records(path) == {str(n): n for n in range(6)}
    other.remove()
    other.close()
    assert not path.exists()


@pytest.mark.parametrize(
    ("text", "complaint"), [("my notes", "not a store"), ("lockstep suite store, format 2\n", "another format")]
)
def test_another_file_is_left_alone(tmp_path, text, complaint):
    (tmp_path / "file").write_text(text)
    with pytest.raises(LockstepError, match=complaint):
        Store(tmp_path / "file")
    assert (tmp_path / "file").read_text() == text
