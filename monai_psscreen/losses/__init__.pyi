from .feature_distillation import FeatureDistillationLoss as FeatureDistillationLoss
from .partial import PartialBCELoss as PartialBCELoss
from .partial import PseudoLabelLoss as PseudoLabelLoss
from .partial import SelfDistillationLoss as SelfDistillationLoss
