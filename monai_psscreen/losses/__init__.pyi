from .classification import ClassificationLoss as ClassificationLoss
from .feature_distillation import FeatureDistillationLoss as FeatureDistillationLoss
from .partial import PartialBCELoss as PartialBCELoss
from .partial import PseudoLabelLoss as PseudoLabelLoss
from .partial import SelfDistillationLoss as SelfDistillationLoss
from .segmentation import EmbeddingLoss as EmbeddingLoss
from .segmentation import PartialDiceLoss as PartialDiceLoss
