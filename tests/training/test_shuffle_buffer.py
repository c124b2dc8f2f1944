from itertools import islice

import pytest
import torch
from torch.utils.data import TensorDataset

from monoreg import InputError
from monoreg.data.stored import StoredRows
from monoreg.training import ranks
from monoreg.training.shuffle_buffer import ShuffleBuffer


def pieces_of(sizes):
    """Pieces that hold the numbers from 0 up, in order."""
    parts = torch.arange(sum(sizes)).split(sizes)
    return [StoredRows(len(part), TensorDataset(part).__getitem__) for part in parts]


def first_batches(buffer, count, size=10, start=0):
    return [batch[0] for batch, _ in islice(buffer.batches(size, 0, start), count)]


def test_an_epoch_gives_each_row_once():
    buffer = ShuffleBuffer(pieces_of([700, 1, 99, 200]), rows=100)
    rows = torch.cat(first_batches(buffer, 2000, size=1))
    assert rows[:1000].sort().values.tolist() == list(range(1000))
    assert rows[1000:].sort().values.tolist() == list(range(1000))
    assert not torch.equal(rows[:1000], rows[1000:])


@pytest.mark.parametrize("sizes", [[10_000], [2500] * 4, [50] * 200])
def test_each_stretch_of_a_sorted_table_spans_all_of_it(sizes):
    means = torch.cat(first_batches(ShuffleBuffer(pieces_of(sizes), rows=1000), 1000)).float()
    assert (means.view(10, -1).mean(1) - 5000).abs().max() < 300


def test_a_resumed_stream_goes_on_as_if_left_alone_and_reads_nothing_before():
    reads = []
    pieces = [piece.map(lambda rows: reads.append(1) or rows) for piece in pieces_of([300, 500])]
    expected = first_batches(ShuffleBuffer(pieces, rows=200), 130)[127:]
    reads.clear()
    resumed = first_batches(ShuffleBuffer(pieces, rows=200), 3, start=127)
    assert torch.equal(torch.cat(resumed), torch.cat(expected))
    assert len(reads) == 2


def test_ranks_read_their_own_pieces_and_count_by_their_rows(monkeypatch):
    monkeypatch.setattr(ranks, "world_size", lambda: 2)
    for rank, (rows, share) in enumerate([(range(300), 1.5), (range(300, 400), 0.5)]):
        monkeypatch.setattr(ranks, "rank", lambda rank=rank: rank)
        buffer = ShuffleBuffer(pieces_of([100, 200, 60, 40]), rows=1000)
        assert set(torch.cat(first_batches(buffer, 60)).tolist()) == set(rows)
        (batch,), factor = next(buffer.batches(10, 0, 0))
        assert (len(batch), factor) == (5, share)
    with pytest.raises(InputError, match="too few files"):
        ShuffleBuffer(pieces_of([100]), rows=1000)


def test_a_piece_that_gives_fewer_rows_than_it_counts_is_refused():
    piece = StoredRows(100, TensorDataset(torch.arange(90)).__getitem__)
    with pytest.raises(InputError, match="lost rows"):
        first_batches(ShuffleBuffer([piece], rows=1000), 1)
