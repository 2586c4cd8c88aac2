"""The sizes that a prepared photo may have. Settings and stored models share them, and only settings need PyTorch."""

from typing import Annotated

from pydantic import Field

Side = Annotated[int, Field(ge=32, le=4096)]
