"""Servers that hold the planted histories."""

import shutil

from tests.support import incidents, native_histograms, planted
from tests.support.prometheus import backfill, running_prometheus, running_victoria_metrics

# These servers take their samples over HTTP, which is slower, so they get only some of the histories.
IN_EVERY_STORE = (
    "giving-up",
    "unstreamed",
    "cron-job",
    "hang",
    "jobs",
    "two-models",
    "forty-pods",
    "everything",
)


class Stores:
    """Starts each server when it is first asked for."""

    def __init__(self, folder, stack):
        self.services = planted.services() | incidents.services()
        self._folder, self._stack, self._running = folder, stack, {}

    def __getitem__(self, name):
        """`prometheus2`, `prometheus3`, `victoria`, `custom-buckets` or `exponential`."""
        if name not in self._running:
            folder = self._folder / name
            folder.mkdir()
            self._running[name] = self._start(name, folder)
        return self._running[name]

    def _start(self, name, folder):
        if name.startswith("prometheus"):
            shutil.copytree(self._blocks(), folder / "data")
            return self._stack.enter_context(running_prometheus(folder, {}, int(name[-1])))
        some = [self.services[each] for each in IN_EVERY_STORE]
        if name == "victoria":
            planted.write_history(folder / "history.txt", [*some, incidents.two_hundred_pods()])
            server = self._stack.enter_context(running_victoria_metrics(folder, folder / "history.txt"))
            (folder / "history.txt").unlink()
            return server
        server = self._stack.enter_context(running_prometheus(folder, {}, 3, native_histograms.FLAGS))
        histories = [(proxy, each.scrape_seconds) for each in some for proxy in each.proxies()]
        native_histograms.write_history(server, histories, exponential=name == "exponential")
        return server

    def _blocks(self):
        blocks, text = self._folder / "blocks", self._folder / "history.txt"
        if not blocks.exists():
            planted.write_history(text, self.services.values())
            backfill(text, blocks, major=2)
            text.unlink()
        return blocks
