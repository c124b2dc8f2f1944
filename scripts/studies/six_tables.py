"""The six tables of docs/results/methods.md, for the studies that train or repair nets on them."""

from importlib.resources import files

from hydra.utils import instantiate
from omegaconf import OmegaConf

from monoreg.data.table import Table

NAMES = ["compas", "adult", "heart", "auto", "loan_amount", "blog"]


def load_table(name: str) -> Table:
    """The table and the splits that `monoreg compare data=NAME` uses."""
    config = OmegaConf.load(str(files("monoreg.conf") / f"data/{name}.yaml"))
    return instantiate(config, _convert_="all")
