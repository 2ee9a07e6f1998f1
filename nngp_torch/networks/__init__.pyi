from .program.program import Program as Program
from .rescaled import Rescaled as Rescaled
from .rescaled import UpToTheReadout as UpToTheReadout
