from tests.integrations.paddle_fit import PLAN as PLAN  # SHIM
from tests.integrations.paddle_fit import fit_both_ways as fit_both_ways  # SHIM
