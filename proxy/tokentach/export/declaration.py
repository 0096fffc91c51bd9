from tokentach.export.metrics.declaration import *  # noqa: F403
