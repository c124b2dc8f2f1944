from dataclasses import replace

import pytest
import torch

from monoreg import Constraints, Domain
from monoreg.models.fitting.learner import FitContext, Rows
from monoreg.models.fitting.objectives import Poisson, Squared
from monoreg.models.steered.folds import Folds
from monoreg.models.steered.training import information


def context(y, **options):
    rows = Rows(torch.arange(100.0)[:, None], y, torch.ones(100))
    train, held = (Rows(*(each[part] for each in rows)) for part in (slice(80), slice(80, None)))
    return FitContext(Constraints(), Domain([0], [99]), Squared(), train, held, **options)


def test_each_member_holds_out_its_own_rows_with_its_share_of_a_rare_class():
    folds = Folds.of(context((torch.arange(100) < 8).float()), 8)
    held = folds.held
    assert sorted(held.x[..., 0][held.weight > 0].tolist()) == list(range(100))
    assert (held.y * held.weight).sum(1).tolist() == [1] * 8
    for member in range(8):
        assert (folds.fold[held.x[member, held.weight[member] > 0, 0].long()] == member).all()


def test_a_group_stays_in_one_fold():
    groups = torch.arange(100) // 5 * 3
    folds = Folds.of(context(torch.rand(100), groups=groups[:80], validation_groups=groups[80:]), 4)
    assert (folds.fold.view(20, 5).diff() == 0).all()
    assert folds.fold[80:].max() < 4


def test_rare_events_count_for_fewer_rows():
    def worth(y, objective):
        return information(replace(context(y[:100]), train=Rows(y, y, y**0), objective=objective))

    rare = (torch.arange(80_000) % 40 == 0) * 40.0
    assert worth(rare, Poisson()) == pytest.approx(1 / 36)
    assert worth(rare[:4000], Poisson()) == 0.25
    assert worth(rare, Squared()) == worth(2 * torch.rand(80_000), Poisson()) == 1
