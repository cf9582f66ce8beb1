from .folder import init as init
from .reproducing import reproduce as reproduce
from .session import chart_saver as chart_saver
from .session import if_possible as if_possible
from .session import newest_contract as newest_contract
from .session import open_source as open_source
from .session import require_verified as require_verified
