"""Whether mirroring a session's variables saves time."""

# Writing mirrors back and loading them again, in microseconds; and how often it may lose time.
_RELOAD_COST, _RELOAD_COST_PER_BYTE, _FREE_RELOADS = 500.0, 1e-3, 10
_FIRST_PAUSE, _HOPELESS_PAUSE = 200, 3200  # In runs.


class Ledger:
    """While it loses time, all runs pause together, for twice as long each time.

    Runs that take turns, as a GAN's do, gain only once all of them are compiled.
    """

    def __init__(self) -> None:
        self.balance = 0.0
        self._pause = self._paused_for = 0

    @property
    def is_hopeless(self) -> bool:
        return self._pause >= _HOPELESS_PAUSE

    def skips_run(self) -> bool:
        self._paused_for = max(self._paused_for - 1, 0)
        return self._paused_for > 0

    def affords_reload(self, byte_count: int) -> bool:
        cost = _RELOAD_COST + byte_count * _RELOAD_COST_PER_BYTE
        self.balance -= cost
        if self.balance >= -_FREE_RELOADS * cost:
            return True
        self.balance = 0.0
        self._pause = self._paused_for = 2 * self._pause or _FIRST_PAUSE
        return False
