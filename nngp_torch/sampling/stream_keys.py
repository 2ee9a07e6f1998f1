"""After the width, these tell apart the streams of random numbers that one seed gives.

Changing one changes every result that is drawn from it.
"""

NETWORKS = 0
PRECISION_PILOT = 1
TILTED_NETWORKS = 2
JACOBIANS = {"gaussian": 3, "orthogonal": 4}  # by the law of the weights
CHAINS = 3  # the number of the set follows, which keeps these apart from the Jacobians'
