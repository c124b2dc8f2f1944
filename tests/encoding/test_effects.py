import numpy as np
import pandas as pd

from monoreg.encoding.encoding import Encoding


def test_a_level_effect_leaves_out_what_the_numbers_explain():
    random = np.random.default_rng(0)
    school, own_effect = random.integers(40, size=4000), random.normal(size=40)
    intake = 3 * random.normal(size=40)[school] + 3 * random.normal(size=4000)
    frame = pd.DataFrame({"school": [f"s{k}" for k in school], "intake": intake, "flat": 1.0})
    frame.loc[::50, "intake"] = np.nan
    score = intake + own_effect[school] + random.normal(size=4000)
    encoding = Encoding.fit(frame, score, level_codes=True)
    (position,) = (k for k, each in enumerate(encoding.inputs) if each.kind == "effect")
    codes = encoding.schema.read(frame)
    for inputs in (encoding.expand_rows(codes), encoding.expand_training(codes, score)):
        # The schools' mean scores have a correlation of about 0.3 with their own effects.
        assert np.corrcoef(inputs[:, position], own_effect[school])[0, 1] > 0.9
