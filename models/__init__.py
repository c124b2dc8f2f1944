"""Assembled models, estimators and saving."""

from monoreg.encoding.columns import DriftWarning
from monoreg.models.additive.model import AdditiveModel
from monoreg.models.assembled import Assembled
from monoreg.models.estimators.blend import Blend
from monoreg.models.estimators.estimators import MonotoneClassifier, MonotoneRegressor
from monoreg.models.explain.plots import plot_calibration, plot_curves, plot_importance
from monoreg.models.lattice.auto_dln import AutoLatticeNetwork
from monoreg.models.lattice.crystals import Crystals
from monoreg.models.lattice.dln import DeepLatticeNetwork
from monoreg.models.lattice.kronecker import KroneckerLatticeNetwork
from monoreg.models.lattice.stack import LatticeStack
from monoreg.models.neural.constrained_mlp import ConstrainedMLP
from monoreg.models.neural.lipschitz import LipschitzNetwork
from monoreg.models.neural.mlp import MLP, TwoTower
from monoreg.models.neural.monotone_nets import MinMaxNetwork, MonotoneMLP, PositiveMLP
from monoreg.models.neural.smooth_min_max import SmoothMinMaxNetwork
from monoreg.models.persistence.export import export_onnx, export_sql
from monoreg.models.persistence.saving import load, save
from monoreg.models.report.writing import write_report
from monoreg.models.steered.ensemble import SteeredEnsemble
from monoreg.models.trees.boosted import BoostedTrees
from monoreg.models.vision.cnn import ConvClassifier
from monoreg.models.vision.vae import ConvVAE

__all__ = [
    "MLP",
    "AdditiveModel",
    "Assembled",
    "AutoLatticeNetwork",
    "Blend",
    "BoostedTrees",
    "ConstrainedMLP",
    "ConvClassifier",
    "ConvVAE",
    "Crystals",
    "DeepLatticeNetwork",
    "DriftWarning",
    "KroneckerLatticeNetwork",
    "LatticeStack",
    "LipschitzNetwork",
    "MinMaxNetwork",
    "MonotoneClassifier",
    "MonotoneMLP",
    "MonotoneRegressor",
    "PositiveMLP",
    "SmoothMinMaxNetwork",
    "SteeredEnsemble",
    "TwoTower",
    "export_onnx",
    "export_sql",
    "load",
    "plot_calibration",
    "plot_curves",
    "plot_importance",
    "save",
    "write_report",
]
