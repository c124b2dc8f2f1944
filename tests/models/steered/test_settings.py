from dataclasses import replace

import pytest

from monoreg.models.steered.settings import DEFAULT_TRAINER, resolve_auto_settings

TABLES = [(100, 1.0, False), (20_000, 1.0, False), (200_000, 0.02, True)]


def resolved(table, **given):
    return resolve_auto_settings(replace(DEFAULT_TRAINER, **given), *table)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("name", ["batch_size", "lr", "weight_decay", "max_steps", "epochs"])
def test_a_given_setting_is_used_even_if_it_is_the_choice_for_another_table(table, name):
    for other in TABLES:
        value = getattr(resolved(other), name)
        assert getattr(resolved(table, **{name: value}), name) == value


def test_given_epochs_are_all_planned_within_the_limits_on_steps():
    table, given = TABLES[1], {"batch_size": 1000, "epochs": 900}
    assert resolved(table, **given).max_steps == 900 * 20
    assert resolved(table, **given, max_steps=50).max_steps == 50
    assert resolved(table, **given, min_steps=30_000).max_steps == 30_000


def test_given_steps_are_not_cut_short_by_the_epochs():
    trainer = resolved(TABLES[0], batch_size=100, max_steps=5000)
    assert trainer.epochs >= trainer.max_steps == 5000


def test_more_rows_get_more_steps_and_rare_events_fewer():
    small, large, rare = TABLES[0], (200_000, 1.0, False), TABLES[2]
    assert resolved(small).max_steps < resolved(large).max_steps > resolved(rare).max_steps
    assert resolved(small).batch_size < resolved(large).batch_size


def test_a_long_fit_decays_its_weights_no_more_in_all_than_a_shorter_one():
    short, long = (resolved((rows, 1.0, False)) for rows in (300_000, 30_000_000))
    assert long.max_steps > 5 * short.max_steps
    assert long.weight_decay * long.max_steps == pytest.approx(short.weight_decay * short.max_steps)


def test_a_huge_table_is_seen_whole_and_is_not_stopped_early():
    trainer = resolved((10**9, 1.0, False))
    assert trainer.max_steps * trainer.batch_size >= 10**9
    assert trainer.patience is None
    assert resolved((10**9, 1.0, False), patience=3).patience == 3
    assert resolved(TABLES[1]).patience > 0
