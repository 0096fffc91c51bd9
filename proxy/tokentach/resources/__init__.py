"""What the relay and measuring both draw on: memory, file descriptors and the event loop's time."""
