from .base import Method as Method
from .psscreen import PSScreen as PSScreen
