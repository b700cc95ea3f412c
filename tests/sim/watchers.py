"""Stand-ins for the threads that read fanotify. They know the truth, and a state is ripe when a history says so."""

from checkpoint_pool.model.crew import Sight
from checkpoint_pool.model.series import Verdict


class Watcher:
    named_at = float("-inf")

    def __init__(self, root, claim, writes):
        self._root, self.writes, self._saved = root, writes, root.changes

    def catch_up(self, since, troubled):
        self._saved = -1

    def is_ripe(self, asked):
        return self._root.has_settled and self._root.changes != self._saved

    def look(self, asked_at):
        if self.is_ripe(False):
            self.writes.last = self._root.changed_at
        return Sight(changes=self._root.changes, dirty=self._root.changes != self._saved, ripe=self.is_ripe(False))

    def taken(self):
        before, self._saved = self._saved, self._root.changes
        return {}, 0.0, lambda: setattr(self, "_saved", before)

    def last_state(self, status, asked_at):
        if self._root.changes == self._saved:
            return Verdict("minor" if status == 0 else "passed-over", idle=True)
        if status == 0 and not self._root.open_files:
            return Verdict("checkpoint")
        return Verdict("passed-over", "the job did not save it")

    def stop(self):
        pass


class Witness:
    has_news, active_at = False, float("-inf")

    def __init__(self, root, directory, claim):
        pass

    def look(self):
        return Sight()

    def stop(self):
        pass
