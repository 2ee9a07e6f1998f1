from .field.action import field_chain as field_chain
from .field.layer_rate import square_range as square_range
from .finite_width.leading_terms import leading_terms as leading_terms
from .finite_width.posterior import PosteriorMixture as PosteriorMixture
from .finite_width.posterior import PosteriorShift as PosteriorShift
from .limit.api import require_formula as require_formula
from .prediction.conditioning import Posterior as Posterior
from .prediction.conditioning import condition as condition
