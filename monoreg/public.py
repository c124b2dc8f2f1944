"""The names that `monoreg` exports."""

from monoreg.checks.audit import audit
from monoreg.checks.rates import Rate, violation_rates
from monoreg.checks.verdict import Audit, Counterexample
from monoreg.constrained.module import Constrained
from monoreg.errors import InputError
from monoreg.penalties.bound import BoundPenalty
from monoreg.penalties.gradient import GradientPenalty
from monoreg.penalties.regularized import Regularized
from monoreg.penalties.samplers import (
    AdversarialSampler,
    BatchSampler,
    MixupSampler,
    Sampler,
    UniformSampler,
)
from monoreg.penalties.vision.group import GroupPenalty
from monoreg.penalties.vision.latent import LatentPenalty, LatentRankPenalty
from monoreg.repairing.repair import repair
from monoreg.repairing.result import Repair
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain

__all__ = [
    "AdversarialSampler",
    "Audit",
    "BatchSampler",
    "BoundPenalty",
    "Constrained",
    "Constraints",
    "Counterexample",
    "Domain",
    "GradientPenalty",
    "GroupPenalty",
    "InputError",
    "LatentPenalty",
    "LatentRankPenalty",
    "MixupSampler",
    "Rate",
    "Regularized",
    "Repair",
    "Sampler",
    "UniformSampler",
    "audit",
    "repair",
    "violation_rates",
]
