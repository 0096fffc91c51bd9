from tokentach.export.metrics.catalogue import *  # noqa: F403
