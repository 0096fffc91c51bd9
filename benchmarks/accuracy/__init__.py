"""How close the proxy's figures are to independent ones. docs/accuracy.md holds the results."""
