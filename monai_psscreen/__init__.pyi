from . import apps as apps
from . import data as data
from . import engines as engines
from . import handlers as handlers
from . import losses as losses
from . import methods as methods
from . import metrics as metrics
from . import networks as networks
from . import settings as settings
from . import store as store
from . import tasks as tasks
from . import transforms as transforms
from . import workflows as workflows
from .apps.screener import Screener as Screener
from .errors import InputError as InputError

__version__: str
