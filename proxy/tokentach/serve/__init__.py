"""The running proxy: builds the parts, and looks after ports, signals, reloading and memory."""
