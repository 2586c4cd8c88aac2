from .evaluator import ScreeningEvaluator as ScreeningEvaluator
from .folder_evaluator import FolderEvaluator as FolderEvaluator
from .optimizers import build_optimizer as build_optimizer
from .optimizers import build_schedule as build_schedule
from .runtimes import load_runtime as load_runtime
from .runtimes import runtime_device as runtime_device
from .trainer import DualStreamTrainer as DualStreamTrainer
from .trainer import TrainerEvents as TrainerEvents
