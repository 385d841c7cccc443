import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from snugfit.automl.folds.dealing import holders

PAGE_ROWS = 100


@given(st.lists(st.tuples(st.integers(0, PAGE_ROWS), st.integers(0, 9)), min_size=1), st.integers(2, 5))
def test_every_row_has_one_holder_and_none_holds_a_page_more_than_its_share(pages, peers):
    counts = np.array(pages)
    chosen = holders(counts, peers)
    held = np.array([counts[chosen == peer].sum(axis=0) for peer in range(peers)])
    assert held.sum(axis=0).tolist() == counts.sum(axis=0).tolist()
    assert held[:, 0].max() <= counts[:, 0].sum() // peers + PAGE_ROWS
    assert np.count_nonzero(held[:, 0]) == min(peers, np.count_nonzero(counts[:, 0]))


def test_a_sample_from_every_second_page_is_dealt_in_turn():
    assert holders(np.array([[9, 0], [0, 0]] * 4), 2).tolist() == [0, -1, 1, -1, 0, -1, 1, -1]
