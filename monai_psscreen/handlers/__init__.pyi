from .checkpoint import CheckpointHandler as CheckpointHandler
from .progress import ProgressHandler as ProgressHandler
from .rounds import RoundHandler as RoundHandler
from .run_folder import RunFolderHandler as RunFolderHandler
from .run_folder import TrainingLogHandler as TrainingLogHandler
from .writers import EvaluationWriter as EvaluationWriter
from .writers import ScreeningWriter as ScreeningWriter
