from .experiment import Experiment as Experiment
from .experiment import Findings as Findings
from .experiment import Study as Study
from .experiment import Verdict as Verdict
from .results import load as load
from .style import Plot as Plot
from .style import panels as panels
