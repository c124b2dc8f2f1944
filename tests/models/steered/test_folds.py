import torch

from monoreg import Constraints, Domain
from monoreg.models.fitting.learner import EncodedRows, FitContext
from monoreg.models.fitting.objectives import Squared
from monoreg.models.steered.folds import Folds


def context(y, **options):
    rows = EncodedRows(torch.arange(100.0)[:, None], y, torch.ones(100))
    train, held = (
        EncodedRows(*(each[part] for each in rows)) for part in (slice(80), slice(80, None))
    )
    return FitContext(Constraints(), Domain([0], [99]), Squared(), train, held, **options)


def test_each_member_holds_out_its_own_rows_with_its_share_of_a_rare_class():
    folds = Folds.of(context((torch.arange(100) < 8).float()), 8)
    held = folds.held_out
    assert sorted(held.x[..., 0][held.weight > 0].tolist()) == list(range(100))
    assert (held.y * held.weight).sum(1).tolist() == [1] * 8
    for member in range(8):
        assert (folds.fold[held.x[member, held.weight[member] > 0, 0].long()] == member).all()


def test_a_group_stays_in_one_fold():
    groups = torch.arange(100) // 5 * 3
    folds = Folds.of(context(torch.rand(100), groups=groups[:80], validation_groups=groups[80:]), 4)
    assert (folds.fold.view(20, 5).diff() == 0).all()
    assert folds.fold[80:].max() < 4
