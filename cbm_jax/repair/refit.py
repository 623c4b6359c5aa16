from cbm_jax.repair.base import Repair


class Refit(Repair):
    pass


REFIT = Refit("refit")
