"""How close the proxy's figures are to independent ones. docs/evidence.md holds the results."""
