"""Ways of training an encoder that lead it to read each concept from its own pixels.

Pass one of these as `repair=` to change its numbers, as in `Paste(name="paste_all", share=1.0)`.
"""

from cbm_jax.repair.base import Repair
from cbm_jax.repair.erase import Erase
from cbm_jax.repair.guide import Guide
from cbm_jax.repair.paste import Paste
from cbm_jax.repair.refit import Refit
from cbm_jax.repair.reweight import Reweight

__all__ = ["Erase", "Guide", "Paste", "Refit", "Repair", "Reweight"]
