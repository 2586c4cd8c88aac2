from .screener import Screener as Screener
